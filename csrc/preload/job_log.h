// The preloaded library runs in any program and in signal handlers, so it uses no C++ runtime.
#pragma once

namespace pgsim::preload {

// Appends one line to the job's event log, and keeps errno.
void logLine(const char* format, ...) __attribute__((format(printf, 1, 2), visibility("hidden")));

}  // namespace pgsim::preload
