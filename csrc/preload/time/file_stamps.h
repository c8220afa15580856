// Reading and setting a file's times, which follow the job's clock.
#pragma once

#include <sys/stat.h>

#pragma GCC visibility push(hidden)
namespace pgsim::preload {

// Returns `result`, which is that of the call that filled `status`.
int afterStatx(int result, const char* path, struct statx* status);

}  // namespace pgsim::preload
#pragma GCC visibility pop
