#include "torch/watchdog_stall.h"

#include <future>

namespace pgsim {

bool stallWatchdog(c10d::Backend& group, std::shared_ptr<Latch> ends, Timeout duration) {
  if (vendor::watchdogLock(group) == nullptr) {
    return false;
  }
  std::promise<bool> stalled;
  std::future<bool> answer = stalled.get_future();
  std::thread([&group, ends = std::move(ends), duration, stalled = std::move(stalled)]() mutable {
    const std::lock_guard lock(*vendor::watchdogLock(group));
    // A live watchdog cannot end without this lock, so the group outlives the stall.
    if (!vendor::watchdogRuns(group)) {
      stalled.set_value_at_thread_exit(false);
      return;
    }
    stalled.set_value(true);
    ends->wait(duration);
  }).detach();
  return answer.get();
}

}  // namespace pgsim
