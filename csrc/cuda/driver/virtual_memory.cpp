// The driver's virtual memory calls, as far as torch's expandable segments use them: each
// allocation is mapped once, at one address.
#include <cuda.h>
#include <sys/mman.h>

#include "cuda/context/context.h"

using namespace pgsim;
using namespace pgsim::cuda;

namespace {

constexpr size_t kGranularityBytes = 2 << 20;

struct PhysicalAllocation {
  Device& device;
  size_t bytes;
  bool everMapped = false;
};

void* replacePages(CUdeviceptr address, size_t bytes, int protection) {
  const int placement = address == 0 ? 0 : MAP_FIXED;
  return mmap(reinterpret_cast<void*>(address), bytes, protection,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | placement, -1, 0);
}

}  // namespace

extern "C" {

CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp*,
                                       CUmemAllocationGranularity_flags) {
  *granularity = kGranularityBytes;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t, CUdeviceptr,
                             unsigned long long) {
  void* base = replacePages(0, bytes, PROT_NONE);
  *address = reinterpret_cast<CUdeviceptr>(base);
  return base == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  unmapPages(reinterpret_cast<void*>(address), bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                     const CUmemAllocationProp* properties, unsigned long long) {
  if (const cudaError_t error = enterContext(properties->location.id); error != cudaSuccess) {
    return static_cast<CUresult>(error);
  }
  Device& device = *visibleDevices()[properties->location.id];
  if (!device.charge(bytes)) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *handle = reinterpret_cast<CUmemGenericAllocationHandle>(new PhysicalAllocation{device, bytes});
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  const std::unique_ptr<PhysicalAllocation> allocation(
      reinterpret_cast<PhysicalAllocation*>(handle));
  allocation->device.refund(allocation->bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t, CUmemGenericAllocationHandle handle,
                  unsigned long long) {
  auto& allocation = *reinterpret_cast<PhysicalAllocation*>(handle);
  if (allocation.everMapped) {
    refuse("cuMemMap of an allocation that has been mapped before");
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  if (!Host::instance().memoryMap().insert({reinterpret_cast<std::byte*>(address), bytes,
                                            MemoryRange::Kind::Device,
                                            allocation.device.index()})) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  allocation.everMapped = true;
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc*, size_t) {
  return mprotect(reinterpret_cast<void*>(address), bytes, PROT_READ | PROT_WRITE) == 0
             ? CUDA_SUCCESS
             : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  for (CUdeviceptr next = address; next < address + bytes;) {
    const auto range =
        Host::instance().memoryMap().take(reinterpret_cast<void*>(next), MemoryRange::Kind::Device);
    if (!range) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    replacePages(next, range->bytes, PROT_NONE);
    next += range->bytes;
  }
  return CUDA_SUCCESS;
}
}
