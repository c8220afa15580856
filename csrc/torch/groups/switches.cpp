#include "torch/groups/switches.h"

#include "core/faults/injector.h"
#include "torch/groups/dumps.h"
#include "torch/groups/watchdog_stall.h"

namespace pgsim {

Switches::Switches(c10d::Backend& group, const std::string& library)
    : group_(group),
      simulatedError_(std::make_exception_ptr(
          c10::DistBackendError(library + " error: simulated by pgsim's simulate_error()"))) {}

void Switches::simulateError() {
  const std::lock_guard lock(switchMutex_);
  failure_.error = simulatedError_;
}

void Switches::failWith(const std::string& message) {
  const std::lock_guard lock(switchMutex_);
  failure_.error = std::make_exception_ptr(c10::DistBackendError(message));
}

void Switches::resetError() {
  const std::lock_guard lock(switchMutex_);
  failure_.error = nullptr;
}

void Switches::simulateTimeout() {
  const std::lock_guard lock(switchMutex_);
  if (!failure_.timeoutEnds) {
    failure_.timeoutEnds = std::make_shared<Latch>();
  }
}

void Switches::resetTimeout() {
  const std::lock_guard lock(switchMutex_);
  if (const auto ends = std::exchange(failure_.timeoutEnds, nullptr)) {
    ends->open();
  }
}

std::shared_ptr<Latch> Switches::stallWatchdog(Timeout duration) {
  const auto ends = std::make_shared<Latch>();
  TORCH_CHECK(pgsim::stallWatchdog(group_, ends, duration),
              "this group has no watchdog to stall: it uses blocking wait, or it has ended");
  const std::lock_guard lock(switchMutex_);
  std::erase_if(watchdogStalls_, [](const auto& stall) { return stall->isOpen(); });
  return watchdogStalls_.emplace_back(ends);
}

void Switches::simulateStuckDump() { stallDumps(&group_, std::nullopt); }

std::optional<std::string> Switches::termination() {
  const std::lock_guard lock(switchMutex_);
  return termination_;
}

SimulatedFailure Switches::currentFailure() {
  const std::lock_guard lock(switchMutex_);
  return failure_;
}

void Switches::recordTermination(const std::string& message) {
  const std::lock_guard lock(switchMutex_);
  termination_ = message;
}

void Switches::releaseGroup() {
  Injector::instance().disarm(&group_);
  releaseDumps(&group_);
  resetTimeout();
  for (const auto& stall : watchdogStalls_) {
    stall->open();
  }
}

}  // namespace pgsim
