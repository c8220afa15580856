// The driver's virtual memory calls, as far as torch's expandable segments use them.
#include "core/device/virtual_memory.h"

#include <cuda.h>

#include "cuda/context/context.h"

using namespace pgsim;
using namespace pgsim::cuda;

extern "C" {

CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp*,
                                       CUmemAllocationGranularity_flags) {
  *granularity = kMappingGranularityBytes;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t, CUdeviceptr,
                             unsigned long long) {
  *address = reinterpret_cast<CUdeviceptr>(reserveAddresses(bytes));
  return *address == 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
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
  *handle = reinterpret_cast<CUmemGenericAllocationHandle>(
      PhysicalMemory::create(*visibleDevices()[properties->location.id], bytes).release());
  return *handle == 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  delete reinterpret_cast<PhysicalMemory*>(handle);
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t, CUmemGenericAllocationHandle handle,
                  unsigned long long) {
  auto& piece = *reinterpret_cast<PhysicalMemory*>(handle);
  if (piece.wasEverMapped()) {
    refuse("cuMemMap of an allocation that has been mapped before");
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  return piece.mapAt(reinterpret_cast<void*>(address), bytes) ? CUDA_SUCCESS
                                                              : CUDA_ERROR_INVALID_VALUE;
}

// A piece is open to its device as soon as it is mapped.
CUresult cuMemSetAccess(CUdeviceptr address, size_t, const CUmemAccessDesc*, size_t) {
  return Host::instance().memoryMap().find(reinterpret_cast<void*>(address))
             ? CUDA_SUCCESS
             : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  for (CUdeviceptr next = address; next < address + bytes;) {
    const size_t unmapped = unmapPiece(reinterpret_cast<void*>(next));
    if (unmapped == 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    next += unmapped;
  }
  return CUDA_SUCCESS;
}
}
