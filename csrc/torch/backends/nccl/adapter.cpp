// The legacy ProcessGroupNCCL.
#include "torch/groups/adapter.h"

#include "torch/backends/nccl/internals.h"

namespace pgsim {
namespace {

class NcclAdapter final : public GroupAdapter {
 public:
  bool owns(c10d::Backend& backend, c10::DeviceType) const override {
    return dynamic_cast<c10d::ProcessGroupNCCL*>(&backend) != nullptr;
  }

  std::mutex* watchdogLock(c10d::Backend& backend) const override {
    return &(static_cast<c10d::ProcessGroupNCCL&>(backend).*GroupInternals::kWatchdogLock);
  }

  bool watchdogRuns(c10d::Backend& backend) const override {
    const auto& group = static_cast<c10d::ProcessGroupNCCL&>(backend);
    return !(group.*GroupInternals::kBlockingWait) && !(group.*GroupInternals::kTerminated);
  }

  // Sends and receives are numbered apart from collectives, and a coalesced batch counts once.
  uint64_t nextSequenceNumber(std::string_view op, c10d::Backend& backend) const override {
    constexpr int kBatchHasCollective = 0x02;
    constexpr int kBatchHasTransfer = 0x04;
    auto& group = static_cast<c10d::ProcessGroupNCCL&>(backend);
    const int batch = group.*GroupInternals::kCoalescingState;
    return op == "send" || op == "recv"
               ? group.*GroupInternals::kTransferSequence + !(batch & kBatchHasTransfer)
               : group.getSequenceNumberForGroup() + !(batch & kBatchHasCollective);
  }
};

const NcclAdapter kNcclAdapter;

}  // namespace
}  // namespace pgsim
