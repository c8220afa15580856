// Protected members of torch's own objects, which no subclass of ours made. A derived class may
// name them as pointers to members, and those apply to any object of the base.
#pragma once

#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

namespace pgsim {

struct GroupInternals : c10d::ProcessGroupNCCL {
  static constexpr auto kWatchdogLock = &GroupInternals::workMetaListMutex_;
  static constexpr auto kBlockingWait = &GroupInternals::blockingWait_;
  static constexpr auto kTerminated = &GroupInternals::terminateProcessGroup_;
  static constexpr auto kCoalescingState = &GroupInternals::coalescing_state_;
  static constexpr auto kTransferSequence = &GroupInternals::seqP2P_;
};

struct WorkInternals : c10d::ProcessGroupNCCL::WorkNCCL {
  static constexpr auto kEndEvent = &WorkInternals::ncclEndEvent_;
};

}  // namespace pgsim
