#pragma once

#include "core/base/clock.h"

namespace pgsim {

// Opens once and stays open. Serves as a device event, an abort flag and the end of a stall.
class Latch {
 public:
  void open() {
    const std::lock_guard lock(mutex_);
    if (!open_) {
      openedAt_ = Clock::now();
      open_ = true;
      opened_.notify_all();
    }
  }

  // Nothing may be waiting for it.
  void reset() {
    const std::lock_guard lock(mutex_);
    open_ = false;
  }

  bool isOpen() const { return open_; }

  // Returns whether the latch is open.
  bool wait(Timeout timeout = {}) {
    std::unique_lock lock(mutex_);
    return Clock::wait(opened_, lock, timeout, [this] { return isOpen(); });
  }

  // Meaningful once the latch is open.
  TimePoint openedAt() const { return openedAt_; }

 private:
  std::mutex mutex_;  // Guards writes to the fields below.
  std::condition_variable opened_;
  TimePoint openedAt_;
  std::atomic<bool> open_{false};
};

}  // namespace pgsim
