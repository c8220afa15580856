#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCLLazy.hpp>

#include "core/record/job.h"
#include "core/record/outage.h"
#include "torch/backends/nccl2/interception.h"
#include "torch/backends/nccl2/members.h"

namespace pgsim::nccl2 {

using Group = c10d::nccl2::ProcessGroupNCCL;

std::mutex& timeoutMutexOf(Group& group);
bool hasTimeoutThread(Group& group);

// An explicit instantiation may name private members, and so can hand them to a friend function.
template <auto kLock, auto kThread, auto kShutdown>
struct Access {
  friend std::mutex& timeoutMutexOf(Group& group) { return group.*kLock; }
  friend bool hasTimeoutThread(Group& group) {
    return !(group.*kShutdown) && (group.*kThread).joinable();
  }
};

template struct Access<&Group::timeout_mutex_, &Group::timeout_thread_, &Group::shutdown_>;

c10d::Backend& primaryOf(c10d::Backend& backend) {
  auto* lazy = dynamic_cast<c10d::nccl2::ProcessGroupNCCLLazy*>(&backend);
  Group* primary = lazy == nullptr ? nullptr : lazy->getPrimary().get();
  return primary == nullptr ? backend : *primary;
}

std::mutex* watchdogLock(c10d::Backend& primary) {
  auto* group = dynamic_cast<Group*>(&primary);
  return group == nullptr ? nullptr : &timeoutMutexOf(*group);
}

bool watchdogRuns(c10d::Backend& primary) { return hasTimeoutThread(static_cast<Group&>(primary)); }

// Only a subclass may name the function, and older versions lack it.
template <class Base>
struct WatchdogStop : Base {
  static void record() {
    if constexpr (requires { &WatchdogStop::stopWatchdog; }) {
      static void (*const stop)(Base&) = intercept<Base>(
          &WatchdogStop::stopWatchdog, +[](Base& group) {
            Counter& since = Job::instance().counter(counters::kAwaitsWatchdogSince, getpid());
            since = Outage::ticksOf(Clock::now());
            stop(group);
            since = 0;
          });
    }
  }
};

void recordWaitsForWatchdogs() { WatchdogStop<Group>::record(); }

}  // namespace pgsim::nccl2
