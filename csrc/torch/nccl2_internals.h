// Private members of ProcessGroupNCCL2. An explicit instantiation may name them, and so can hand
// them to a friend function.
#pragma once

#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCLLazy.hpp>

namespace pgsim::nccl2 {

using Group = c10d::nccl2::ProcessGroupNCCL;

// "nccl-lazy" hands its collectives to a group of this class.
inline Group* groupOf(c10d::Backend& backend) {
  if (auto* lazy = dynamic_cast<c10d::nccl2::ProcessGroupNCCLLazy*>(&backend)) {
    return lazy->getPrimary().get();
  }
  return dynamic_cast<Group*>(&backend);
}

// The watchdog takes it at each tick, and whoever stops the watchdog takes it too.
std::mutex& watchdogLock(Group& group);
bool watchdogRuns(Group& group);

template <auto kLock, auto kThread, auto kShutdown>
struct Access {
  friend std::mutex& watchdogLock(Group& group) { return group.*kLock; }
  friend bool watchdogRuns(Group& group) {
    return !(group.*kShutdown) && (group.*kThread).joinable();
  }
};

template struct Access<&Group::timeout_mutex_, &Group::timeout_thread_, &Group::shutdown_>;

}  // namespace pgsim::nccl2
