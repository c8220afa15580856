// The driver's devices, contexts and function look-up. The runtime's codes equal the driver's.
#include <cuda.h>
#include <dlfcn.h>

#include <cstring>

#include "cuda/context/context.h"

using namespace pgsim::cuda;

namespace {

CUcontext contextOf(int ordinal) { return reinterpret_cast<CUcontext>(intptr_t{ordinal} + 1); }

CUresult asDriverResult(cudaError_t error) { return static_cast<CUresult>(error); }

// Callers ask for "cuMemAlloc" and mean its newest version, here "cuMemAlloc_v2".
void* findDriverFunction(const std::string& name) {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&contextOf), &self);
  void* library = dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  for (const char* version : {"_v4", "_v3", "_v2", ""}) {
    if (void* function = dlsym(library, (name + version).c_str())) {
      return function;
    }
  }
  return nullptr;
}

}  // namespace

extern "C" {

CUresult cuInit(unsigned) { return visibleDevices().empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS; }

CUresult cuDriverGetVersion(int* version) { return asDriverResult(cudaDriverGetVersion(version)); }

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = cudaGetErrorString(static_cast<cudaError_t>(error));
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = static_cast<int>(visibleDevices().size());
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return isVisible(ordinal) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  std::snprintf(name, length, "%s", kDeviceName);
  return cuDeviceGet(&device, device);
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  if (attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) {
    *value = 1;
    return cuDeviceGet(&device, device);
  }
  return asDriverResult(
      cudaDeviceGetAttribute(value, static_cast<cudaDeviceAttr>(attribute), device));
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  *flags = 0;
  *active = hasContext(device);
  return cuDeviceGet(&device, device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = contextOf(device);
  return asDriverResult(enterContext(device));
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = hasContext(currentOrdinal()) ? contextOf(currentOrdinal()) : nullptr;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  const auto ordinal = static_cast<int>(reinterpret_cast<intptr_t>(context) - 1);
  return context == nullptr ? CUDA_SUCCESS : asDriverResult(cudaSetDevice(ordinal));
}

// torch listens to the driver's own log, to which the stand-in has nothing to write.
CUresult cuLogsRegisterCallback(CUlogsCallback, void*, CUlogsCallbackHandle* handle) {
  if (handle != nullptr) {
    *handle = nullptr;
  }
  return CUDA_SUCCESS;
}

CUresult cuLogsUnregisterCallback(CUlogsCallbackHandle) { return CUDA_SUCCESS; }

CUresult cuGetProcAddress(const char* name, void** function, int, cuuint64_t,
                          CUdriverProcAddressQueryResult* status) {
  *function = findDriverFunction(name);
  if (status != nullptr) {
    *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  }
  return CUDA_SUCCESS;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  *function = findDriverFunction(name);
  if (status != nullptr) {
    *status = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  }
  return cudaSuccess;
}
}
