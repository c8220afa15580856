// The runtime's device management.
#include <cstring>

#include "cuda/context/capture.h"

using namespace pgsim;
using namespace pgsim::cuda;

namespace {

cudaDeviceProp propertiesOf(const Device& device) {
  cudaDeviceProp properties{};
  std::strcpy(properties.name, kDeviceName);
  std::string digits = Host::uuidOf(device.index());
  std::erase(digits, '-');
  for (size_t i = 0; i < sizeof properties.uuid.bytes; ++i) {
    properties.uuid.bytes[i] = static_cast<char>(std::stoi(digits.substr(2 * i, 2), nullptr, 16));
  }
  properties.major = kComputeMajor;
  properties.totalGlobalMem = device.capacityBytes();
  properties.pciBusID = device.index() + 1;
  properties.multiProcessorCount = kMultiprocessors;
  properties.warpSize = 32;
  properties.maxThreadsPerBlock = 1024;
  properties.maxThreadsPerMultiProcessor = kThreadsPerMultiprocessor;
  properties.maxBlocksPerMultiProcessor = 32;
  properties.regsPerBlock = properties.regsPerMultiprocessor = 65536;
  properties.sharedMemPerBlock = 48 << 10;
  properties.sharedMemPerBlockOptin = 227 << 10;
  properties.sharedMemPerMultiprocessor = 228 << 10;
  properties.l2CacheSize = 50 << 20;
  properties.memoryBusWidth = 5120;
  properties.maxThreadsDim[0] = properties.maxThreadsDim[1] = 1024;
  properties.maxThreadsDim[2] = 64;
  properties.maxGridSize[0] = INT32_MAX;
  properties.maxGridSize[1] = properties.maxGridSize[2] = 65535;
  properties.unifiedAddressing = properties.streamPrioritiesSupported = 1;
  properties.hostRegisterSupported = properties.concurrentKernels = 1;
  return properties;
}

// Any other attribute is a capability that the simulated device lacks, or a limit of one.
int attributeOf(const cudaDeviceProp& properties, cudaDeviceAttr attribute) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor:
      return properties.major;
    case cudaDevAttrMultiProcessorCount:
      return properties.multiProcessorCount;
    case cudaDevAttrWarpSize:
      return properties.warpSize;
    case cudaDevAttrMaxThreadsPerBlock:
      return properties.maxThreadsPerBlock;
    case cudaDevAttrMaxThreadsPerMultiProcessor:
      return properties.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxSharedMemoryPerBlock:
      return static_cast<int>(properties.sharedMemPerBlock);
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return static_cast<int>(properties.sharedMemPerBlockOptin);
    case cudaDevAttrL2CacheSize:
      return properties.l2CacheSize;
    case cudaDevAttrGlobalMemoryBusWidth:
      return properties.memoryBusWidth;
    case cudaDevAttrPciBusId:
      return properties.pciBusID;
    case cudaDevAttrClockRate:
      return kClockKilohertz;
    case cudaDevAttrUnifiedAddressing:
    case cudaDevAttrStreamPrioritiesSupported:
    case cudaDevAttrHostRegisterSupported:
    case cudaDevAttrConcurrentKernels:
      return 1;
    default:
      return 0;
  }
}

template <class Body>
cudaError_t describeDevice(int ordinal, Body body) {
  if (!isVisible(ordinal)) {
    return noted(cudaErrorInvalidDevice);
  }
  body(propertiesOf(*visibleDevices()[ordinal]));
  return cudaSuccess;
}

}  // namespace

extern "C" {

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) { return cudaDriverGetVersion(version); }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = static_cast<int>(visibleDevices().size());
  return noted(*count == 0 ? cudaErrorNoDevice : cudaSuccess);
}

// Replaces c10::cuda::device_count when the stand-in arrives after torch, which may by then have
// cached the answer of a machine with no GPU.
int8_t pgsim_device_count() { return static_cast<int8_t>(visibleDevices().size()); }

cudaError_t cudaGetDevice(int* ordinal) {
  *ordinal = currentOrdinal();
  return noted(visibleDevices().empty() ? cudaErrorNoDevice : cudaSuccess);
}

cudaError_t cudaSetDevice(int ordinal) {
  const cudaError_t error = enterContext(ordinal);
  // A failed device can still be selected: torch does so in destructors.
  if (error != cudaSuccess &&
      !(isVisible(ordinal) && visibleDevices()[ordinal]->health().failed())) {
    return noted(error);
  }
  currentOrdinal() = ordinal;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* out, int ordinal) {
  return describeDevice(ordinal, [&](const cudaDeviceProp& properties) { *out = properties; });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int ordinal) {
  return describeDevice(ordinal, [&](const cudaDeviceProp& properties) {
    *value = attributeOf(properties, attribute);
  });
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int length, int ordinal) {
  return describeDevice(ordinal, [&](const cudaDeviceProp& properties) {
    std::snprintf(text, length, "0000:%02X:00.0", properties.pciBusID);
  });
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int ordinal, int peer) {
  *can = 0;
  return noted(isVisible(ordinal) && isVisible(peer) ? cudaSuccess : cudaErrorInvalidDevice);
}

cudaError_t cudaDeviceEnablePeerAccess(int, unsigned) {
  return noted(cudaErrorPeerAccessUnsupported);
}

cudaError_t cudaDeviceSynchronize() {
  return inContext([] {
    if (const cudaError_t error = allowWaitFor(currentDevice()); error != cudaSuccess) {
      return error;
    }
    currentDevice().synchronize();
    return resultOfWait(currentDevice());
  });
}

// These only mark a range for a profiler, and none is attached.
cudaError_t cudaProfilerStart() { return cudaSuccess; }
cudaError_t cudaProfilerStop() { return cudaSuccess; }
}
