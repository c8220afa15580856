#pragma once

#include "core/device/stream.h"

namespace pgsim {

// A device event: the last place in a stream at which it was recorded.
class Event {
 public:
  void record(Stream& stream) {
    const std::lock_guard lock(mutex_);
    record_ = stream.mark();
  }

  // It has no latch until the first record.
  Mark lastRecord() {
    const std::lock_guard lock(mutex_);
    return record_;
  }

 private:
  std::mutex mutex_;  // Guards record_.
  Mark record_;
};

inline float millisecondsBetween(const Latch& first, const Latch& second) {
  return std::chrono::duration<float, std::milli>(second.openedAt() - first.openedAt()).count();
}

}  // namespace pgsim
