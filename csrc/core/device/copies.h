// Tells the race checker of the copies and fills that a stand-in is asked for.
#pragma once

#include "core/device/stream.h"

namespace pgsim {

// Pageable memory is left out, as a call is done with it when it returns.
void addAccess(std::vector<Access>& accesses, ByteRange range, Access::Mode mode);

// `from` is null for a fill.
void noteCopy(Stream& stream, const void* to, const void* from, size_t bytes);
// The same for one that the host makes at once, on no stream.
void noteCopyByHost(const void* to, const void* from, size_t bytes);

}  // namespace pgsim
