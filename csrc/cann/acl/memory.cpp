// ACL's allocation and copying, and memory errors.
#include <cstring>

#include "cann/context/context.h"
#include "core/device/copies.h"
#include "core/device/full_size.h"

using namespace pgsim;
using namespace pgsim::cann;

extern "C" {

aclError aclrtMalloc(void** pointer, size_t bytes, aclrtMemMallocPolicy) {
  return resultOfAllocation(*pointer = currentDevice().allocate(bytes));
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
  return resultOfAllocation(*pointer = Host::instance().allocatePinned(bytes, currentDevice()));
}

aclError aclrtFreeHost(void* pointer) {
  return Host::instance().freePinned(pointer) ? ACL_SUCCESS : ACL_ERROR_INVALID_PARAM;
}

aclError aclrtGetMemInfo(aclrtMemAttr, size_t* free, size_t* total) {
  *free = currentDevice().memory().freeBytes();
  *total = currentDevice().capacityBytes();
  return ACL_SUCCESS;
}

// Unlike CUDA's, these two wait for no stream.
aclError aclrtMemcpy(void* to, size_t, const void* from, size_t bytes, aclrtMemcpyKind) {
  noteCopyByHost(to, from, bytes);
  copyBytes(to, from, bytes);
  return errorOf(currentDevice());
}

aclError aclrtMemset(void* to, size_t, int32_t value, size_t bytes) {
  noteCopyByHost(to, nullptr, bytes);
  fillBytes(to, value, bytes);
  return errorOf(currentDevice());
}

aclError aclrtMemcpyAsync(void* to, size_t, const void* from, size_t bytes, aclrtMemcpyKind,
                          aclrtStream stream) {
  noteCopy(resolve(stream).stream, to, from, bytes);
  resolve(stream).stream.launchBrief([=] { copyBytes(to, from, bytes); });
  return ACL_SUCCESS;
}

aclError aclrtMemsetAsync(void* to, size_t, int32_t value, size_t bytes, aclrtStream stream) {
  noteCopy(resolve(stream).stream, to, nullptr, bytes);
  resolve(stream).stream.launchBrief([=] { fillBytes(to, value, bytes); });
  return ACL_SUCCESS;
}

aclError aclrtGetMemUceInfo(int32_t ordinal, aclrtMemUceInfo* ranges, size_t room, size_t* count) {
  if (deviceAt(ordinal) == nullptr) {
    return ACL_ERROR_RT_INVALID_DEVICEID;
  }
  const auto damaged = deviceAt(ordinal)->damagedRanges();
  *count = std::min(room, damaged.size());
  for (size_t i = 0; i < *count; ++i) {
    ranges[i] = {};
    ranges[i].addr = damaged[i].data();
    ranges[i].len = damaged[i].size();
  }
  return ACL_SUCCESS;
}

aclError aclrtMemUceRepair(int32_t ordinal, aclrtMemUceInfo*, size_t) {
  if (deviceAt(ordinal) == nullptr) {
    return ACL_ERROR_RT_INVALID_DEVICEID;
  }
  deviceAt(ordinal)->repair();
  return ACL_SUCCESS;
}
}
