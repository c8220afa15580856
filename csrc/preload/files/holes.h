// At full size a checkpoint is mostly zeros. They become holes, which take no room on the disk.
#pragma once

#include <sys/uio.h>

#pragma GCC visibility push(hidden)
namespace pgsim::preload {

// Whether the write is large, and adds to the end of a regular file.
bool mayMakeHoles(int file, const iovec* parts, int count);
// Returns what writev would.
ssize_t writeWithHoles(int file, const iovec* parts, int count);

}  // namespace pgsim::preload
#pragma GCC visibility pop
