#pragma once

#include "core/device/event.h"
#include "core/transport/shared_event.h"
#include "cuda/context/capture.h"

struct CUevent_st {
  // A graph that records the event or waits for it may outlive its handle.
  struct State {
    pgsim::Event own;
    std::optional<pgsim::SharedEvent> shared;

    void record(pgsim::Stream& stream) { shared ? shared->record(stream) : own.record(stream); }
    pgsim::Mark lastRecord() { return shared ? shared->lastRecord() : own.lastRecord(); }
  };

  CUevent_st(pgsim::Device& device, bool timed) : device(device), timed(timed) {}

  // It has no capture unless the last record was in one.
  pgsim::Capture::Place place() {
    const std::lock_guard lock(mutex_);
    return place_;
  }
  void setPlace(pgsim::Capture::Place place) {
    const std::lock_guard lock(mutex_);
    place_ = std::move(place);
  }

  pgsim::Device& device;
  const bool timed;
  const std::shared_ptr<State> state = std::make_shared<State>();

 private:
  std::mutex mutex_;  // Guards place_.
  pgsim::Capture::Place place_;
};
