#include "cuda/context/context.h"

#include <pthread.h>

#include <algorithm>
#include <utility>

#include "core/base/counts.h"
#include "core/record/job.h"

namespace pgsim::cuda {
namespace {

// torch numbers devices with a signed byte.
constexpr size_t kMaxDevices = 127;

std::atomic<bool> forkedWithContext{false};

thread_local cudaError_t lastError = cudaSuccess;
// Not a std::string, because errors are also described while the thread ends.
thread_local char lastRefusal[512] = "operation not supported";

struct ThreadStreams {
  std::map<Device*, Stream*> byDevice;

  ~ThreadStreams() {
    for (const auto& [device, stream] : byDevice) {
      device->destroyStream(*stream);
    }
  }
};

}  // namespace

const std::vector<Device*>& visibleDevices() {
  static const auto& devices = *[] {
    const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
    auto selected = Host::instance().select(list ? std::optional(list) : std::nullopt);
    selected.resize(std::min(selected.size(), kMaxDevices));
    return new std::vector(selected);
  }();
  return devices;
}

bool isVisible(int ordinal) {
  return ordinal >= 0 && static_cast<size_t>(ordinal) < visibleDevices().size();
}

int ordinalOf(const Device& device) {
  return static_cast<int>(std::ranges::find(visibleDevices(), &device) - visibleDevices().begin());
}

int& currentOrdinal() {
  thread_local int ordinal = 0;
  return ordinal;
}

bool hasContext(int ordinal) { return isVisible(ordinal) && visibleDevices()[ordinal]->inUse(); }

cudaError_t enterContext(int ordinal) {
  if (forkedWithContext) {
    return cudaErrorInitializationError;
  }
  if (!isVisible(ordinal)) {
    return visibleDevices().empty() ? cudaErrorNoDevice : cudaErrorInvalidDevice;
  }
  if (Device& device = *visibleDevices()[ordinal]; !device.inUse()) {
    if (Host::isLost(device)) {
      return cudaErrorDevicesUnavailable;
    }
    if (!device.makeContext()) {
      return cudaErrorMemoryAllocation;
    }
    // The child would have the streams but not their threads.
    pthread_atfork(nullptr, nullptr, [] { forkedWithContext = true; });
  }
  return stickyError(*visibleDevices()[ordinal]);
}

Device& currentDevice() { return *visibleDevices()[currentOrdinal()]; }

CUstream_st resolve(cudaStream_t handle, Device& device) {
  if (handle != cudaStreamPerThread) {
    return isDefault(handle) ? CUstream_st{device, device.defaultStream()} : *handle;
  }
  thread_local ThreadStreams own;
  Stream*& stream = own.byDevice[&device];
  if (stream == nullptr) {
    stream = &device.createStream(/*priority=*/0, /*blocking=*/true);
  }
  return {device, *stream};
}

Stream& streamForWork(cudaStream_t handle) {
  const auto [device, stream] = resolve(handle);
  device.orderWithDefaultStream(stream);
  return stream;
}

bool launchesBlock() {
  static const bool blocks = countFromEnvironment("CUDA_LAUNCH_BLOCKING") == 1;
  return blocks;
}

cudaError_t stickyError(const Device& device) {
  if (!device.health().failed()) {
    return cudaSuccess;
  }
  switch (device.health().failure().error) {
    case DeviceError::Ecc:
      return cudaErrorECCUncorrectable;
    case DeviceError::IllegalAddress:
      return cudaErrorIllegalAddress;
    case DeviceError::Link:
      return cudaErrorNvlinkUncorrectable;
    case DeviceError::Lost:
      return cudaErrorLaunchFailure;
    default:
      return cudaErrorAssert;
  }
}

cudaError_t noted(cudaError_t error) {
  if (error != cudaSuccess && error != cudaErrorNotReady) {
    lastError = error;
  }
  return error;
}

void refuse(const std::string& name) {
  Job::instance().logUnsimulated(name);
  std::snprintf(lastRefusal, sizeof lastRefusal,
                "operation not supported: pgsim does not simulate %s", name.c_str());
}

const char* refusalText() { return lastRefusal; }

cudaError_t& uncheckedLaunchError() {
  thread_local cudaError_t error = cudaSuccess;
  return error;
}

cudaError_t resultOfWait(const Device& device) {
  const cudaError_t sticky = stickyError(device);
  return sticky != cudaSuccess ? sticky : std::exchange(uncheckedLaunchError(), cudaSuccess);
}

}  // namespace pgsim::cuda

extern "C" {

cudaError_t cudaPeekAtLastError() {
  using namespace pgsim::cuda;
  uncheckedLaunchError() = cudaSuccess;
  return hasContext(currentOrdinal()) && currentDevice().health().failed()
             ? stickyError(currentDevice())
             : lastError;
}

cudaError_t cudaGetLastError() {
  const cudaError_t error = cudaPeekAtLastError();
  pgsim::cuda::lastError = cudaSuccess;
  return error;
}
}
