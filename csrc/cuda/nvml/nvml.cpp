// The NVML calls that torch and pynvml make to count, name and measure devices. No wheel ships
// nvml.h, so the few types are declared here. Any other call fails as an undefined symbol.
#include <cstdio>
#include <cstdlib>

#include "cuda/context/context.h"

using pgsim::Device;
using pgsim::Host;

namespace {

enum NvmlResult { kSuccess = 0, kInvalidArgument = 2, kNotSupported = 3, kNotFound = 6 };

struct NvmlMemory {
  unsigned long long total;
  unsigned long long free;
  unsigned long long used;
};

NvmlResult copyText(const std::string& text, char* to, unsigned length) {
  std::snprintf(to, length, "%s", text.c_str());
  return kSuccess;
}

}  // namespace

extern "C" {

NvmlResult nvmlInit() { return kSuccess; }
NvmlResult nvmlInit_v2() { return kSuccess; }
NvmlResult nvmlInitWithFlags(unsigned) { return kSuccess; }
NvmlResult nvmlShutdown() { return kSuccess; }

const char* nvmlErrorString(NvmlResult result) {
  switch (result) {
    case kSuccess:
      return "Success";
    case kInvalidArgument:
      return "Invalid Argument";
    case kNotSupported:
      return "Not Supported";
    case kNotFound:
      return "Not Found";
  }
  return "Unknown Error";
}

NvmlResult nvmlSystemGetCudaDriverVersion_v2(int* version) {
  *version = CUDART_VERSION;
  return kSuccess;
}

// Unlike the runtime, NVML ignores CUDA_VISIBLE_DEVICES.
NvmlResult nvmlDeviceGetCount_v2(unsigned* count) {
  *count = Host::instance().deviceCount();
  return kSuccess;
}

NvmlResult nvmlDeviceGetHandleByIndex_v2(unsigned index, Device** device) {
  if (index >= static_cast<unsigned>(Host::instance().deviceCount())) {
    return kInvalidArgument;
  }
  *device = &Host::instance().device(static_cast<int>(index));
  return kSuccess;
}

NvmlResult nvmlDeviceGetHandleByPciBusId_v2(const char* busId, Device** device) {
  unsigned bus = 0;
  return std::sscanf(busId, "%*x:%x", &bus) == 1 &&
                 nvmlDeviceGetHandleByIndex_v2(bus - 1, device) == kSuccess
             ? kSuccess
             : kNotFound;
}

NvmlResult nvmlDeviceGetIndex(Device* device, unsigned* index) {
  *index = device->index();
  return kSuccess;
}

NvmlResult nvmlDeviceGetName(Device*, char* name, unsigned length) {
  return copyText(pgsim::cuda::kDeviceName, name, length);
}

NvmlResult nvmlDeviceGetUUID(Device* device, char* uuid, unsigned length) {
  return copyText("GPU-" + Host::uuidOf(device->index()), uuid, length);
}

NvmlResult nvmlDeviceGetMemoryInfo(Device* device, NvmlMemory* memory) {
  const size_t free = device->memory().freeBytes();
  *memory = {device->capacityBytes(), free, device->capacityBytes() - free};
  return kSuccess;
}

// torch lists other users of a device in its out-of-memory message, and copes with none.
NvmlResult nvmlDeviceGetComputeRunningProcesses(Device*, unsigned* count, void*) {
  *count = 0;
  return kSuccess;
}

// What a device without NVLink answers.
NvmlResult nvmlDeviceGetNvLinkRemoteDeviceType() { return kNotSupported; }
NvmlResult nvmlDeviceGetNvLinkRemotePciInfo_v2() { return kNotSupported; }
NvmlResult nvmlDeviceGetGpuFabricInfoV() { return kNotSupported; }
}
