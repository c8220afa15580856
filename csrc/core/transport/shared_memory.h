// Device memory that another process maps too.
#pragma once

#include "core/device/host.h"
#include "core/transport/shared_file.h"

namespace pgsim {

struct SharedAllocation {
  GroupId file;
  uint64_t bytes;
  int32_t device;
  int32_t host;
};

// These two throw CommFailure.
// Moves the allocation into a file the first time, at the same address and with the same values.
SharedAllocation shareAllocation(const MemoryRange& allocation);
void* openAllocation(const SharedAllocation& shared);

// Call it before an allocation is freed. Those who have opened it keep it.
void stopSharing(const void* base);
// Waits for the device first. Fails if `base` is not from openAllocation.
bool closeAllocation(void* base);

}  // namespace pgsim
