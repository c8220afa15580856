// The runtime's events.
#include "core/transport/comm_error.h"
#include "cuda/runtime/event.h"

using namespace pgsim;
using namespace pgsim::cuda;

namespace {

// These use the event's context, so a thread that polls makes none on its current device.
cudaError_t allowAskingAbout(cudaEvent_t event) {
  if (const auto capture = event->place().capture) {
    capture->isInvalid = true;
    return cudaErrorCapturedEvent;
  }
  const cudaError_t error = allowUnsafeCall();
  return error == cudaSuccess ? enterContext(ordinalOf(event->device)) : error;
}

cudaError_t waitAcrossCapture(Stream& stream, cudaEvent_t event) {
  const auto capture = Capture::of(stream);
  const Capture::Place place = event->place();
  if (!place.capture) {
    const bool isRecorded = event->state->lastRecord().latch != nullptr;
    capture->isInvalid = capture->isInvalid || isRecorded;
    return isRecorded ? cudaErrorStreamCaptureIsolation : cudaSuccess;
  }
  if (place.capture->hasEnded) {
    return cudaErrorInvalidValue;
  }
  if (capture && capture != place.capture) {
    capture->isInvalid = place.capture->isInvalid = true;
    return cudaErrorStreamCaptureMerge;
  }
  if (&stream == &event->device.defaultStream()) {
    place.capture->isInvalid = true;
    return cudaErrorStreamCaptureImplicit;
  }
  place.capture->wait(stream, place);
  return cudaSuccess;
}

}  // namespace

extern "C" {

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return inContext([&] {
    auto made = std::make_unique<CUevent_st>(currentDevice(), !(flags & cudaEventDisableTiming));
    if ((flags & cudaEventInterprocess) != 0) {
      if (made->timed) {
        return cudaErrorInvalidValue;
      }
      try {
        made->state->shared.emplace();
      } catch (const CommFailure&) {
        return cudaErrorMemoryAllocation;
      }
    }
    *event = made.release();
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

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t handle, unsigned flags) {
  return inContext([&] {
    const auto [device, stream] = resolve(handle);
    if (&device != &event->device) {
      return cudaErrorInvalidResourceHandle;
    }
    const auto capture = (flags & cudaEventRecordExternal) != 0 ? nullptr : Capture::of(stream);
    event->setPlace(capture ? capture->placeOf(stream) : Capture::Place{});
    return capture ? cudaSuccess
                   : submit(handle, [state = event->state](Stream& on) { state->record(on); });
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  return cudaEventRecordWithFlags(event, handle, cudaEventRecordDefault);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned flags) {
  return inContext([&] {
    Stream& stream = resolve(handle).stream;
    if ((flags & cudaEventWaitExternal) == 0 && (Capture::of(stream) || event->place().capture)) {
      return waitAcrossCapture(stream, event);
    }
    return submit(handle, [state = event->state](Stream& on) { on.waitFor(state->lastRecord()); });
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const Mark record = event->state->lastRecord();
  // Read before the device's state, as a failure also ends the work.
  const bool reached = record.isReached();
  if (const cudaError_t error = allowAskingAbout(event); error != cudaSuccess) {
    return noted(error);
  }
  if (reached) {
    RaceChecker::instance().observe(record.clock);
  }
  return reached ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  if (const cudaError_t error = allowAskingAbout(event); error != cudaSuccess) {
    return noted(error);
  }
  const Mark record = event->state->lastRecord();
  if (record.latch) {
    record.latch->wait();
  }
  RaceChecker::instance().reach(record.clock);
  return noted(resultOfWait(event->device));
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (start->place().capture || end->place().capture) {
    return noted(cudaErrorCapturedEvent);
  }
  const auto first = start->state->lastRecord().latch;
  const auto second = end->state->lastRecord().latch;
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
