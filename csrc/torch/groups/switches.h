#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "core/base/latch.h"

namespace pgsim {

// What the setters of a group asked for when a work was made.
struct SimulatedFailure {
  std::exception_ptr error;
  std::shared_ptr<Latch> timeoutEnds;

  explicit operator bool() const { return error || timeoutEnds; }
  bool holdsWork() const { return timeoutEnds && !timeoutEnds->isOpen(); }
};

struct GroupSettings {
  // Overrides the environment's setting.
  std::optional<bool> blockingWait{};
  // Whether the process lives on when the heartbeat monitor tries to end it.
  bool survivesTermination = true;
};

// terminateProcess must not return into the monitor, so it throws this.
struct ProcessSpared {};

// The part that the subclasses of both vendors' groups share.
class Switches {
 public:
  // Each work made from now on reports an error.
  void simulateError();
  void failWith(const std::string& message);
  void resetError();
  // Each work made from now on stays incomplete until the reset. Its data still moves.
  void simulateTimeout();
  void resetTimeout();
  // Heartbeats stop until the latch is opened. Throws if the group has no watchdog.
  std::shared_ptr<Latch> stallWatchdog(Timeout duration = {});
  void simulateStuckDump();
  // What terminateProcess was called with.
  std::optional<std::string> termination();

 protected:
  Switches(c10d::Backend& group, const std::string& library);
  ~Switches() = default;

  SimulatedFailure currentFailure();
  const std::exception_ptr& simulatedError() const { return simulatedError_; }
  // Call inside terminateProcess: an exception from there waits for a stuck dump while it unwinds.
  void recordTermination(const std::string& message);
  // For the subclass's destructor: ends the stalls and the injected faults.
  void releaseGroup();

 private:
  c10d::Backend& group_;
  const std::exception_ptr simulatedError_;

  std::mutex switchMutex_;  // Guards everything below.
  SimulatedFailure failure_;
  std::optional<std::string> termination_;
  std::vector<std::shared_ptr<Latch>> watchdogStalls_;
};

}  // namespace pgsim
