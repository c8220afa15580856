// /proc gives the machine's uptime and each process's start. A program that opens one of those
// files after a leap gets a copy in the job's time.
#pragma once

#pragma GCC visibility push(hidden)
namespace pgsim::preload {

// Returns `file`, which was just opened. If it is one of the two, and lags, it comes to stand for
// the copy.
int inJobTime(int file, const char* path);

}  // namespace pgsim::preload
#pragma GCC visibility pop
