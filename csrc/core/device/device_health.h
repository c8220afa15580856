#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/base/clock.h"

namespace pgsim {

enum class DeviceError {
  None,
  Assert,
  IllegalAddress,
  Uce,
  Ecc,
  Link,
  Lost,
  RetryFailed,
  SuspectMemory,
  SuspectRemote,
  CommTimeout,
  WaitTimeout,  // A stream waited too long for an event.
};

// Whether a device runs its work. A failure or a stop drops all that is queued or running.
class DeviceHealth {
 public:
  struct Failure {
    DeviceError error = DeviceError::None;
    std::string message{};
    TimePoint at{};
  };
  using Interrupt = std::function<void()>;

  // The first failure sticks until a stop.
  void fail(DeviceError error, std::string message = {});
  // The vendor's way to abort every task. Work launched afterwards runs.
  void stop();

  bool failed() const { return failed_; }
  Failure failure() const;
  // Grows with each failure and each stop.
  uint64_t interruptions() const { return interruptions_; }

  // Calls `interrupt` at each of those, for as long as the caller keeps the result.
  [[nodiscard]] std::shared_ptr<Interrupt> onInterruption(Interrupt interrupt);

 private:
  void change(std::unique_lock<std::mutex> lock, Failure failure);

  mutable std::mutex mutex_;  // Guards the two below, and writes to the atomics.
  Failure failure_;
  std::vector<std::weak_ptr<Interrupt>> interrupts_;
  std::atomic<bool> failed_{false};
  std::atomic<uint64_t> interruptions_{0};
};

}  // namespace pgsim
