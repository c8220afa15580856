// The runtime's streams.
#include <algorithm>

#include "cuda/context/capture.h"

using namespace pgsim;
using namespace pgsim::cuda;

namespace {
constexpr int kHighestPriority = -5;
}

extern "C" {

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = kHighestPriority;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* handle, unsigned flags, int priority) {
  return inContext([&] {
    Device& device = currentDevice();
    *handle = new CUstream_st{device, device.createStream(std::clamp(priority, kHighestPriority, 0),
                                                          (flags & cudaStreamNonBlocking) == 0)};
    return cudaSuccess;
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned flags) {
  return cudaStreamCreateWithPriority(handle, flags, 0);
}

cudaError_t cudaStreamCreate(cudaStream_t* handle) {
  return cudaStreamCreateWithFlags(handle, cudaStreamDefault);
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  return inContext([&] {
    const auto [device, stream] = resolve(handle);
    if (isDefault(handle)) {
      return cudaErrorInvalidResourceHandle;
    }
    device.destroyStream(stream);
    delete handle;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamGetPriority(cudaStream_t handle, int* priority) {
  return inContext([&] {
    *priority = resolve(handle).stream.priority();
    return cudaSuccess;
  });
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
  return inContext([&] {
    const auto [device, stream] = resolve(handle);
    if (const cudaError_t error = allowWaitFor(stream); error != cudaSuccess) {
      return error;
    }
    return stream.query() ? stickyError(device) : cudaErrorNotReady;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  return inContext([&] {
    const auto [device, stream] = resolve(handle);
    if (const cudaError_t error = allowWaitFor(stream); error != cudaSuccess) {
      return error;
    }
    streamForWork(handle).synchronize();
    return resultOfWait(device);
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t handle, cudaHostFn_t function, void* argument) {
  return inContext([&] {
    return submit(handle, [=](Stream& stream) { stream.launch([=] { function(argument); }); });
  });
}

cudaError_t cudaStreamAddCallback(cudaStream_t handle, cudaStreamCallback_t callback,
                                  void* argument, unsigned) {
  return inContext([&] {
    if (const Stream& stream = resolve(handle).stream; Capture::of(stream)) {
      return allowWaitFor(stream);
    }
    streamForWork(handle).launch([=] { callback(handle, cudaSuccess, argument); });
    return cudaSuccess;
  });
}
}
