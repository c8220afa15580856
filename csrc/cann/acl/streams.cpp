// ACL's streams and events.
#include "cann/context/context.h"
#include "core/device/event.h"

using namespace pgsim;
using namespace pgsim::cann;

namespace {

struct EventHandle : Event {
  std::atomic<Device*> device{nullptr};  // Where it was last recorded.
};

EventHandle& eventOf(aclrtEvent handle) { return *static_cast<EventHandle*>(handle); }

// torch_npu destroys an event from its own device's task queue, while another device's may still
// hold a wait for it. So the last events live on, as many as such a queue holds.
void retire(EventHandle& event) {
  constexpr size_t kKept = 4096;
  static std::mutex mutex;
  static auto& retired = *new std::deque<std::unique_ptr<EventHandle>>;  // Also used at exit.
  const std::lock_guard lock(mutex);
  retired.emplace_back(&event);
  if (retired.size() > kKept) {
    retired.pop_front();
  }
}

}  // namespace

extern "C" {

aclError aclrtCreateStream(aclrtStream* handle) {
  Device& device = currentDevice();
  *handle = new StreamHandle{device, device.createStream(0, /*blocking=*/false)};
  return ACL_SUCCESS;
}

aclError aclrtCreateStreamWithConfig(aclrtStream* handle, uint32_t, uint32_t) {
  return aclrtCreateStream(handle);
}

// torch_npu destroys its streams only at exit, when other threads may still name them.
aclError aclrtDestroyStream(aclrtStream) { return ACL_SUCCESS; }
aclError aclrtDestroyStreamForce(aclrtStream) { return ACL_SUCCESS; }

// Every stream stops at a failure, which is the mode that torch_npu asks for.
aclError aclrtSetStreamFailureMode(aclrtStream, uint64_t) { return ACL_SUCCESS; }
aclError aclrtSetStreamOverflowSwitch(aclrtStream, uint32_t) { return ACL_SUCCESS; }

aclError aclrtStreamGetId(aclrtStream handle, int32_t* id) {
  *id =
      static_cast<int32_t>(reinterpret_cast<uintptr_t>(handle) / alignof(StreamHandle) & INT32_MAX);
  return ACL_SUCCESS;
}

aclError aclmdlRICaptureGetInfo(aclrtStream, aclmdlRICaptureStatus* status, aclmdlRI*) {
  *status = ACL_MODEL_RI_CAPTURE_STATUS_NONE;
  return ACL_SUCCESS;
}

aclError aclrtSynchronizeStreamWithTimeout(aclrtStream handle, int32_t limit) {
  const StreamHandle target = resolve(handle);
  return waitOnHost(target.device, [&] { return std::vector{target.stream.mark()}; }, limit);
}

aclError aclrtSynchronizeStream(aclrtStream handle) {
  return aclrtSynchronizeStreamWithTimeout(handle, -1);
}

aclError aclrtStreamQuery(aclrtStream handle, aclrtStreamStatus* status) {
  *status =
      resolve(handle).stream.query() ? ACL_STREAM_STATUS_COMPLETE : ACL_STREAM_STATUS_NOT_READY;
  return errorOf(resolve(handle).device);
}

aclError aclrtLaunchHostFunc(aclrtStream handle, aclrtHostFunc function, void* argument) {
  resolve(handle).stream.launch([=] { function(argument); });
  return ACL_SUCCESS;
}

aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t) {
  *event = new EventHandle;
  return ACL_SUCCESS;
}

aclError aclrtCreateEventExWithFlag(aclrtEvent* event, uint32_t flags) {
  return aclrtCreateEventWithFlag(event, flags);
}

aclError aclrtDestroyEvent(aclrtEvent event) {
  retire(eventOf(event));
  return ACL_SUCCESS;
}

// Each record is a new mark, so there is nothing to reset.
aclError aclrtResetEvent(aclrtEvent, aclrtStream) { return ACL_SUCCESS; }

aclError aclrtQueryEventWaitStatus(aclrtEvent, aclrtEventWaitStatus* status) {
  *status = ACL_EVENT_WAIT_STATUS_COMPLETE;
  return ACL_SUCCESS;
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream handle) {
  eventOf(event).device = &resolve(handle).device;
  eventOf(event).record(resolve(handle).stream);
  return ACL_SUCCESS;
}

aclError aclrtStreamWaitEvent(aclrtStream handle, aclrtEvent event) {
  const std::chrono::seconds limit(eventWaitSeconds());
  resolve(handle).stream.waitFor(eventOf(event).lastRecord(),
                                 limit.count() == 0 ? Timeout() : limit);
  return ACL_SUCCESS;
}

aclError aclrtSynchronizeEvent(aclrtEvent event) {
  const Mark record = eventOf(event).lastRecord();
  return record.latch ? waitOnHost(
                            *eventOf(event).device, [&] { return std::vector{record}; }, -1)
                      : ACL_SUCCESS;
}

aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus* status) {
  const auto [record, clock] = eventOf(event).lastRecord();
  *status = ACL_EVENT_RECORDED_STATUS_COMPLETE;
  if (!record) {
    return ACL_SUCCESS;
  }
  // A failed device drains its streams here, but on hardware it never reaches their events.
  const bool reached = record->isOpen();
  const Device& device = *eventOf(event).device;
  const auto failure = device.health().failure();
  if (reached && (failure.error == DeviceError::None || record->openedAt() < failure.at)) {
    RaceChecker::instance().observe(clock);
    return ACL_SUCCESS;
  }
  *status = ACL_EVENT_RECORDED_STATUS_NOT_READY;
  // The watchdog learns of a timeout from the communicator, which gives it the text.
  return failure.error == DeviceError::CommTimeout ? ACL_SUCCESS : errorOf(device);
}

aclError aclrtEventElapsedTime(float* milliseconds, aclrtEvent start, aclrtEvent end) {
  const auto first = eventOf(start).lastRecord().latch;
  const auto second = eventOf(end).lastRecord().latch;
  if (!first || !second || !first->isOpen() || !second->isOpen()) {
    return ACL_ERROR_RT_PARAM_INVALID;
  }
  *milliseconds = millisecondsBetween(*first, *second);
  return ACL_SUCCESS;
}
}
