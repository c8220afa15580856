// The NVML calls that find and name devices. pgsim/rank/devices/cuda.py reports any that is
// missing.
#include <sched.h>

#include <cstring>

#include "cuda/nvml/nvml.h"

using namespace pgsim;
using namespace pgsim::nvml;

namespace {

// The driver's branch that came with CUDA 13.0, and that of each later minor version.
std::string driverVersion() {
  return std::to_string(580 + CUDART_VERSION % 1000 / 10 * 10) + ".00";
}

struct PciInfo {
  char shortBusId[16];
  unsigned domain;
  unsigned bus;
  unsigned device;
  unsigned deviceId;
  unsigned subsystemId;
  char busId[32];
};

}  // namespace

extern "C" {

Result nvmlInit() { return kSuccess; }
Result nvmlInit_v2() { return kSuccess; }
Result nvmlInitWithFlags(unsigned) { return kSuccess; }
Result nvmlShutdown() { return kSuccess; }

const char* nvmlErrorString(Result result) {
  switch (result) {
    case kSuccess:
      return "Success";
    case kInvalidArgument:
      return "Invalid Argument";
    case kNotSupported:
      return "Not Supported";
    case kNotFound:
      return "Not Found";
    case kInsufficientSize:
      return "Insufficient Size";
    case kGpuIsLost:
      return "GPU is lost";
  }
  return "Unknown Error";
}

Result nvmlSystemGetCudaDriverVersion_v2(int* version) {
  *version = CUDART_VERSION;
  return kSuccess;
}

Result nvmlSystemGetCudaDriverVersion(int* version) {
  return nvmlSystemGetCudaDriverVersion_v2(version);
}

Result nvmlSystemGetDriverVersion(char* version, unsigned length) {
  return copyText(driverVersion(), version, length);
}

Result nvmlSystemGetNVMLVersion(char* version, unsigned length) {
  return copyText(std::to_string(CUDART_VERSION / 1000) + "." + driverVersion(), version, length);
}

// Unlike the runtime, NVML ignores CUDA_VISIBLE_DEVICES.
Result nvmlDeviceGetCount_v2(unsigned* count) {
  *count = Host::instance().deviceCount();
  return kSuccess;
}

Result nvmlDeviceGetHandleByIndex_v2(unsigned index, Device** handle) {
  if (index >= static_cast<unsigned>(Host::instance().deviceCount())) {
    return kInvalidArgument;
  }
  Device* device = &Host::instance().device(static_cast<int>(index));
  return answer(device, handle, device);
}

Result nvmlDeviceGetHandleByPciBusId_v2(const char* busId, Device** handle) {
  unsigned bus = 0;
  const Result result = std::sscanf(busId, "%*x:%x", &bus) == 1
                            ? nvmlDeviceGetHandleByIndex_v2(bus - 1, handle)
                            : kNotFound;
  return result == kInvalidArgument ? kNotFound : result;
}

Result nvmlDeviceGetHandleByUUID(const char* uuid, Device** handle) {
  for (int index = 0; index < Host::instance().deviceCount(); ++index) {
    if (uuid == "GPU-" + Host::uuidOf(index)) {
      return nvmlDeviceGetHandleByIndex_v2(index, handle);
    }
  }
  return kNotFound;
}

Result nvmlDeviceGetIndex(Device* device, unsigned* index) {
  return ask(device, [&] { return answer(device, index, device->index()); });
}

Result nvmlDeviceGetMinorNumber(Device* device, unsigned* number) {
  return nvmlDeviceGetIndex(device, number);
}

Result nvmlDeviceGetName(Device* device, char* name, unsigned length) {
  return ask(device, [&] { return copyText(cuda::kDeviceName, name, length); });
}

Result nvmlDeviceGetUUID(Device* device, char* uuid, unsigned length) {
  return ask(device,
             [&] { return copyText("GPU-" + Host::uuidOf(device->index()), uuid, length); });
}

Result nvmlDeviceGetPciInfo_v3(Device* device, PciInfo* info) {
  return ask(device, [&] {
    *info = {};
    info->bus = device->index() + 1;
    std::snprintf(info->shortBusId, sizeof info->shortBusId, "0000:%02X:00.0", info->bus & 0xff);
    std::snprintf(info->busId, sizeof info->busId, "00000000:%02X:00.0", info->bus);
    return kSuccess;
  });
}

Result nvmlDeviceGetCudaComputeCapability(Device* device, int* major, int* minor) {
  *minor = 0;
  return answer(device, major, cuda::kComputeMajor);
}

// Each device is as near to one of the machine's cores and memories as to any other.
Result nvmlDeviceGetCpuAffinity(Device* device, unsigned words, unsigned long* cores) {
  return ask(device, [&] {
    cpu_set_t all;
    sched_getaffinity(0, sizeof all, &all);
    std::fill_n(cores, words, 0);
    std::memcpy(cores, &all, std::min(sizeof all, words * sizeof *cores));
    return kSuccess;
  });
}

Result nvmlDeviceSetCpuAffinity(Device* device) {
  return ask(device, [] { return kSuccess; });
}

Result nvmlDeviceGetMemoryAffinity(Device* device, unsigned words, unsigned long* nodes, int) {
  std::fill_n(nodes, words, 0);
  return words == 0 ? kInvalidArgument : answer(device, nodes, 1);
}

Result nvmlDeviceGetNumaNodeId(Device* device) { return lack(device); }

// It is whole, and not virtual.
Result nvmlDeviceGetMigMode(Device* device, unsigned* current, unsigned* pending) {
  *pending = 0;
  return answer(device, current, 0);
}

Result nvmlDeviceGetVirtualizationMode(Device* device, unsigned* mode) {
  return answer(device, mode, 0);
}

// It has no NVLink.
Result nvmlDeviceGetNvLinkState(Device* device) { return lack(device); }
Result nvmlDeviceGetNvLinkErrorCounter(Device* device) { return lack(device); }
Result nvmlDeviceGetNvLinkRemoteDeviceType(Device* device) { return lack(device); }
Result nvmlDeviceGetNvLinkRemotePciInfo_v2(Device* device) { return lack(device); }
Result nvmlDeviceGetGpuFabricInfoV(Device* device) { return lack(device); }
}
