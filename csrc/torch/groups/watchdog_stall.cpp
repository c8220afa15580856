#include "torch/groups/watchdog_stall.h"

#include <deque>
#include <future>
#include <map>

#include "torch/groups/accelerator.h"
#include "torch/groups/adapter.h"

namespace pgsim {
namespace {

struct Stall {
  std::shared_ptr<Latch> ends;
  std::optional<TimePoint> deadline;
};

// One thread holds a watchdog's lock for all the stalls that overlap. A second thread would wait
// for the first, and its caller with it.
struct Holder {
  std::shared_future<bool> hasWatchdog;
  std::deque<Stall> stalls;
};

struct Holders {
  std::mutex mutex;  // Guards the map and everything in it.
  std::map<const c10d::Backend*, Holder> byGroup;
};

// Never destroyed, as a stall may outlast the process's exit handlers.
Holders& holders() {
  static Holders& all = *new Holders;
  return all;
}

// Forgets the holder once it has no stall left.
std::optional<Stall> takeNextStall(const c10d::Backend& group) {
  const std::lock_guard lock(holders().mutex);
  std::deque<Stall>& stalls = holders().byGroup.at(&group).stalls;
  if (stalls.empty()) {
    holders().byGroup.erase(&group);
    return std::nullopt;
  }
  Stall next = std::move(stalls.front());
  stalls.pop_front();
  return next;
}

void holdWatchdogLock(const GroupAdapter* adapter, c10d::Backend& group,
                      std::promise<bool> hasWatchdog) {
  const std::lock_guard lock(*adapter->watchdogLock(group));
  // A live watchdog cannot end without this lock, so the group outlives the stall.
  if (!adapter->watchdogRuns(group)) {
    while (takeNextStall(group)) {
    }
    hasWatchdog.set_value_at_thread_exit(false);
    return;
  }
  hasWatchdog.set_value(true);
  while (const std::optional<Stall> stall = takeNextStall(group)) {
    stall->ends->wait(stall->deadline ? Timeout(*stall->deadline - Clock::now()) : std::nullopt);
  }
}

}  // namespace

bool stallWatchdog(c10d::Backend& group, std::shared_ptr<Latch> ends, Timeout duration) {
  const GroupAdapter* adapter = GroupAdapter::of(group, accelerator::kDeviceType);
  if (adapter == nullptr || adapter->watchdogLock(group) == nullptr) {
    return false;
  }
  std::unique_lock lock(holders().mutex);
  const auto [entry, isFirst] = holders().byGroup.try_emplace(&group);
  Holder& holder = entry->second;
  holder.stalls.push_back(
      {std::move(ends), duration ? std::optional(Clock::now() + *duration) : std::nullopt});
  if (isFirst) {
    std::promise<bool> hasWatchdog;
    holder.hasWatchdog = hasWatchdog.get_future();
    std::thread(holdWatchdogLock, adapter, std::ref(group), std::move(hasWatchdog)).detach();
  }
  const std::shared_future<bool> answer = holder.hasWatchdog;
  lock.unlock();
  return answer.get();
}

}  // namespace pgsim
