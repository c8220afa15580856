// ACL's allocation and copying, and memory errors.
#include <cstring>

#include "cann/context.h"

using namespace pgsim;
using namespace pgsim::cann;

namespace {

struct DamagedMemory {
  std::mutex mutex;  // Guards ranges.
  std::map<const Device*, std::vector<aclrtMemUceInfo>> ranges;
};

DamagedMemory& damagedMemory() {
  static auto& damaged = *new DamagedMemory;
  return damaged;
}

aclError allocated(void* pointer) {
  return pointer != nullptr ? ACL_SUCCESS
                            : withMessage(ACL_ERROR_RT_MEMORY_ALLOCATION,
                                          errorReport("EL0004", "Failed to allocate memory."));
}

// torch_npu looks for these reasons.
std::string reasonFor(DeviceError error) {
  switch (error) {
    case DeviceError::Uce:
      return "device mem error";
    case DeviceError::Ecc:
      return "hbm Multi-bit ECC error";
    case DeviceError::Link:
      return "link error";
    default:
      return "hccl op retry failed";
  }
}

}  // namespace

void pgsim::cann::breakDevice(Device& device, DeviceError error, void* base, size_t bytes) {
  if (bytes != 0) {
    aclrtMemUceInfo range{};
    range.addr = base;
    range.len = bytes;
    const std::lock_guard lock(damagedMemory().mutex);
    damagedMemory().ranges[&device].push_back(range);
  }
  device.health().fail(error,
                       errorReport("EE9999", "Task execution failed, reason=[" + reasonFor(error) +
                                                 "] (injected by pgsim)"));
  if (bytes != 0) {
    // Not under a kernel that is still running. All ones is a NaN in every floating-point type.
    device.synchronize();
    std::memset(base, 0xff, bytes);
  }
}

extern "C" {

aclError aclrtMalloc(void** pointer, size_t bytes, aclrtMemMallocPolicy) {
  return allocated(*pointer = currentDevice().allocate(bytes));
}

aclError aclrtMallocAlign32(void** pointer, size_t bytes, aclrtMemMallocPolicy policy) {
  return aclrtMalloc(pointer, bytes, policy);
}

aclError aclrtFree(void* pointer) {
  const auto range = Host::instance().memoryMap().find(pointer);
  return range && Host::instance().device(range->device).free(pointer) ? ACL_SUCCESS
                                                                       : ACL_ERROR_INVALID_PARAM;
}

aclError aclrtMallocHost(void** pointer, size_t bytes) {
  return allocated(*pointer = Host::instance().allocatePinned(bytes, currentDevice()));
}

aclError aclrtFreeHost(void* pointer) {
  return Host::instance().freePinned(pointer) ? ACL_SUCCESS : ACL_ERROR_INVALID_PARAM;
}

aclError aclrtGetMemInfo(aclrtMemAttr, size_t* free, size_t* total) {
  *free = currentDevice().freeBytes();
  *total = currentDevice().capacityBytes();
  return ACL_SUCCESS;
}

// Unlike CUDA's, these two wait for no stream.
aclError aclrtMemcpy(void* to, size_t, const void* from, size_t bytes, aclrtMemcpyKind) {
  std::memmove(to, from, bytes);
  return errorOf(currentDevice());
}

aclError aclrtMemset(void* to, size_t, int32_t value, size_t bytes) {
  std::memset(to, value, bytes);
  return errorOf(currentDevice());
}

aclError aclrtMemcpyAsync(void* to, size_t, const void* from, size_t bytes, aclrtMemcpyKind,
                          aclrtStream stream) {
  resolve(stream).stream.launchBrief([=] { std::memmove(to, from, bytes); });
  return ACL_SUCCESS;
}

aclError aclrtMemsetAsync(void* to, size_t, int32_t value, size_t bytes, aclrtStream stream) {
  resolve(stream).stream.launchBrief([=] { std::memset(to, value, bytes); });
  return ACL_SUCCESS;
}

aclError aclrtGetMemUceInfo(int32_t ordinal, aclrtMemUceInfo* ranges, size_t room, size_t* count) {
  const std::lock_guard lock(damagedMemory().mutex);
  const auto& damaged = damagedMemory().ranges[deviceAt(ordinal)];
  *count = std::min(room, damaged.size());
  std::copy_n(damaged.begin(), *count, ranges);
  return ACL_SUCCESS;
}

// The memory is usable again, but its values stay lost.
aclError aclrtMemUceRepair(int32_t ordinal, aclrtMemUceInfo*, size_t) {
  const std::lock_guard lock(damagedMemory().mutex);
  damagedMemory().ranges.erase(deviceAt(ordinal));
  return ACL_SUCCESS;
}
}
