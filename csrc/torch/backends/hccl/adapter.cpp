#include "torch/groups/adapter.h"

#include <torch_npu/csrc/distributed/ProcessGroupHCCL.hpp>

namespace pgsim {
namespace {

using c10d_npu::ProcessGroupHCCL;

// A derived class may name protected members, and the pointers apply to any object of the base.
struct GroupInternals : ProcessGroupHCCL {
  static constexpr auto kWatchdogLock = &GroupInternals::workMetaListMutex_;
  static constexpr auto kBlockingWait = &GroupInternals::blockingWait_;
  static constexpr auto kTerminated = &GroupInternals::terminateProcessGroup_;
};

class HcclAdapter final : public GroupAdapter {
 public:
  bool owns(c10d::Backend& backend, c10::DeviceType) const override {
    return dynamic_cast<ProcessGroupHCCL*>(&backend) != nullptr;
  }

  std::mutex* watchdogLock(c10d::Backend& backend) const override {
    return &(static_cast<ProcessGroupHCCL&>(backend).*GroupInternals::kWatchdogLock);
  }

  bool watchdogRuns(c10d::Backend& backend) const override {
    const auto& group = static_cast<ProcessGroupHCCL&>(backend);
    return !(group.*GroupInternals::kBlockingWait) && !(group.*GroupInternals::kTerminated);
  }
};

const HcclAdapter kHcclAdapter;

}  // namespace
}  // namespace pgsim
