// The runtime's streams and events.
#include <algorithm>

#include "core/device/event.h"
#include "cuda/context/context.h"

using namespace pgsim;
using namespace pgsim::cuda;

struct CUevent_st : Event {
  CUevent_st(Device& device, bool timed) : device(device), timed(timed) {}

  Device& device;
  const bool timed;
};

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
    return stream.query() ? stickyError(device) : cudaErrorNotReady;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  return inContext([&] {
    streamForWork(handle).synchronize();
    return resultOfWait(resolve(handle).device);
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned) {
  return inContext([&] {
    streamForWork(handle).waitFor(event->lastRecord());
    return cudaSuccess;
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t handle, cudaHostFn_t function, void* argument) {
  return inContext([&] {
    streamForWork(handle).launch([=] { function(argument); });
    return cudaSuccess;
  });
}

cudaError_t cudaStreamAddCallback(cudaStream_t handle, cudaStreamCallback_t callback,
                                  void* argument, unsigned) {
  return inContext([&] {
    streamForWork(handle).launch([=] { callback(handle, cudaSuccess, argument); });
    return cudaSuccess;
  });
}

// No stream is ever capturing, because cudaStreamBeginCapture is refused.
cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus* status,
                                     unsigned long long*, cudaGraph_t*, const cudaGraphNode_t**,
                                     const cudaGraphEdgeData**, size_t*) {
  return cudaStreamIsCapturing(handle, status);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  thread_local cudaStreamCaptureMode current = cudaStreamCaptureModeGlobal;
  std::swap(current, *mode);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return inContext([&] {
    *event = new CUevent_st(currentDevice(), (flags & cudaEventDisableTiming) == 0);
    return cudaSuccess;
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  return inContext([&] {
    if (&resolve(handle).device != &event->device) {
      return cudaErrorInvalidResourceHandle;
    }
    event->record(streamForWork(handle));
    return cudaSuccess;
  });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t handle, unsigned) {
  return cudaEventRecord(event, handle);
}

// These two use the event's context, so a thread that polls makes none on its current device.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  const Mark record = event->lastRecord();
  const bool reached = record.isReached();
  if (reached) {
    RaceChecker::instance().observe(record.clock);
  }
  const cudaError_t error = enterContext(ordinalOf(event->device));
  return noted(error == cudaSuccess && !reached ? cudaErrorNotReady : error);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const Mark record = event->lastRecord();
  if (const cudaError_t error = enterContext(ordinalOf(event->device)); error != cudaSuccess) {
    return noted(error);
  }
  if (record.latch) {
    record.latch->wait();
  }
  RaceChecker::instance().reach(record.clock);
  return noted(resultOfWait(event->device));
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const auto first = start->lastRecord().latch;
  const auto second = end->lastRecord().latch;
  if (!first || !second || !start->timed || !end->timed) {
    return noted(cudaErrorInvalidResourceHandle);
  }
  if (!first->isOpen() || !second->isOpen()) {
    return cudaErrorNotReady;
  }
  *milliseconds = millisecondsBetween(*first, *second);
  return noted(stickyError(end->device));
}
}
