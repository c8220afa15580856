// ACL's virtual memory calls, as torch_npu's expandable segments use them.
#include "core/device/virtual_memory.h"

#include "cann/context/context.h"

using namespace pgsim;
using namespace pgsim::cann;

namespace {

// ACL releases a range by its start alone.
struct Reservations {
  std::mutex mutex;  // Guards sizes.
  std::map<void*, size_t> sizes;
};

Reservations& reservations() {
  static auto& instance = *new Reservations;
  return instance;
}

}  // namespace

extern "C" {

aclError aclrtMemGetAllocationGranularity(aclrtPhysicalMemProp*, aclrtMemGranularityOptions,
                                          size_t* granularity) {
  *granularity = kMappingGranularityBytes;
  return ACL_SUCCESS;
}

aclError aclrtReserveMemAddress(void** address, size_t bytes, size_t, void*, uint64_t) {
  if ((*address = reserveAddresses(bytes)) != nullptr) {
    const std::lock_guard lock(reservations().mutex);
    reservations().sizes[*address] = bytes;
  }
  return resultOfAllocation(*address);
}

aclError aclrtReserveMemAddressNoUCMemory(void** address, size_t bytes, size_t alignment,
                                          void* wanted, uint64_t flags) {
  return aclrtReserveMemAddress(address, bytes, alignment, wanted, flags);
}

aclError aclrtReleaseMemAddress(void* address) {
  const std::lock_guard lock(reservations().mutex);
  const auto entry = reservations().sizes.extract(address);
  if (!entry) {
    return ACL_ERROR_INVALID_PARAM;
  }
  unmapPages(address, entry.mapped());
  return ACL_SUCCESS;
}

aclError aclrtMallocPhysical(aclrtDrvMemHandle* handle, size_t bytes,
                             const aclrtPhysicalMemProp* properties, uint64_t) {
  Device* device = deviceAt(static_cast<int>(properties->location.id));
  if (device == nullptr) {
    return ACL_ERROR_RT_INVALID_DEVICEID;
  }
  return resultOfAllocation(*handle = PhysicalMemory::create(*device, bytes).release());
}

aclError aclrtFreePhysical(aclrtDrvMemHandle handle) {
  delete static_cast<PhysicalMemory*>(handle);
  return ACL_SUCCESS;
}

// torch_npu maps a piece again only to use it as fresh memory, so its values need not follow it.
aclError aclrtMapMem(void* address, size_t bytes, size_t, aclrtDrvMemHandle handle, uint64_t) {
  return static_cast<PhysicalMemory*>(handle)->mapAt(address, bytes) ? ACL_SUCCESS
                                                                     : ACL_ERROR_INVALID_PARAM;
}

aclError aclrtUnmapMem(void* address) {
  return unmapPiece(address) != 0 ? ACL_SUCCESS : ACL_ERROR_INVALID_PARAM;
}
}
