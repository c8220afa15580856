#pragma once

#include <sys/types.h>

#pragma GCC visibility push(hidden)
namespace pgsim::preload {

// libc's read, with a socket's time limit on the job's clock.
ssize_t readWithinLimit(int file, void* data, size_t size, const void* caller);

}  // namespace pgsim::preload
#pragma GCC visibility pop
