#include "torch/watchdog_stall.h"

namespace pgsim {

bool stallWatchdog(c10d::ProcessGroupNCCL& group, std::shared_ptr<Latch> ends, Timeout duration) {
  std::promise<bool> stalled;
  std::future<bool> answer = stalled.get_future();
  std::thread([&group, ends = std::move(ends), duration, stalled = std::move(stalled)]() mutable {
    const std::lock_guard lock(group.*GroupInternals::kWatchdogLock);
    // A live watchdog cannot end without this lock, so the group outlives the stall.
    if (group.*GroupInternals::kBlockingWait || group.*GroupInternals::kTerminated) {
      stalled.set_value_at_thread_exit(false);
      return;
    }
    stalled.set_value(true);
    ends->wait(duration);
  }).detach();
  return answer.get();
}

}  // namespace pgsim
