// The writes that the copy of a rank's output has to see too, as a file takes them.
#pragma once

#include <sys/uio.h>

#include <cstdio>

#pragma GCC visibility push(hidden)
namespace pgsim::preload {

ssize_t writeToFile(int file, const void* data, size_t length);
ssize_t writePartsToFile(int file, const iovec* parts, int count);
size_t writeToStream(const void* data, size_t size, size_t count, FILE* stream);
int flushStream(FILE* stream);

}  // namespace pgsim::preload
#pragma GCC visibility pop
