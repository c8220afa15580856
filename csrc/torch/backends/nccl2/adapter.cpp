// ProcessGroupNCCL2, and its lazy form.
#include "torch/groups/adapter.h"

#include "torch/backends/nccl2/members.h"

namespace pgsim {
namespace {

class Nccl2Adapter final : public GroupAdapter {
 public:
  Nccl2Adapter() { nccl2::recordWaitsForWatchdogs(); }

  // By its name, as the build may not know this torch's headers for the class.
  bool owns(c10d::Backend& backend, c10::DeviceType) const override {
    const std::string_view name = typeid(backend).name();
    return name.starts_with("N4c10d5nccl2") || name.ends_with("SimulatedProcessGroupNCCL2E");
  }

  uint64_t nextSequenceNumber(std::string_view op, c10d::Backend& backend) const override {
    return GroupAdapter::nextSequenceNumber(op, nccl2::primaryOf(backend));
  }

  std::mutex* watchdogLock(c10d::Backend& backend) const override {
    return nccl2::watchdogLock(nccl2::primaryOf(backend));
  }

  bool watchdogRuns(c10d::Backend& backend) const override {
    return nccl2::watchdogRuns(nccl2::primaryOf(backend));
  }
};

const Nccl2Adapter kNccl2Adapter;

}  // namespace
}  // namespace pgsim
