#include <torch_npu/csrc/framework/OpCommand.h>

#include <torch_npu/csrc/distributed/ProcessGroupHCCL.hpp>

#include "core/injector.h"
#include "torch/dumps.h"
#include "torch/vendor.h"

namespace pgsim::vendor {
namespace {

using c10d_npu::ProcessGroupHCCL;

// A derived class may name protected members, and the pointers apply to any object of the base.
struct GroupInternals : ProcessGroupHCCL {
  static constexpr auto kWatchdogLock = &GroupInternals::workMetaListMutex_;
  static constexpr auto kBlockingWait = &GroupInternals::blockingWait_;
  static constexpr auto kTerminated = &GroupInternals::terminateProcessGroup_;
};

class DumpWriter final : public c10d_npu::DebugInfoWriter {
 public:
  explicit DumpWriter(int rank) : DebugInfoWriter("", rank), rank_(rank) {}

  // torch_npu's rule for the default writer.
  std::string getWriterTarget() override {
    return c10d::getCvarString({"TORCH_HCCL_DEBUG_INFO_TEMP_FILE"}, "/tmp/hccl_trace_rank_") +
           std::to_string(rank_);
  }

  void write(const std::string& trace) override {
    writeDump(trace, [&] {
      filename_ = getWriterTarget();
      DebugInfoWriter::write(trace);
    });
  }

 private:
  const int rank_;
};

// Puts a ticket on, or takes it off, the thread that will make the library calls queued next.
void setTicketInQueueOrder(std::optional<std::vector<CollectiveEffect>> effects) {
  at_npu::native::OpCommand::RunOpApiV2("pgsim_ticket", [effects = std::move(effects)] {
    thread_local std::optional<Ticket> ticket;
    ticket.reset();
    if (effects) {
      ticket.emplace(*effects);
    }
    return 0;
  });
}

}  // namespace

const c10::DeviceType kDeviceType = c10::kPrivateUse1;
const c10::BackendComponent kBackendBit = c10::BackendComponent::PrivateUse1Bit;

std::mutex* watchdogLock(c10d::Backend& backend) {
  auto* group = dynamic_cast<ProcessGroupHCCL*>(&backend);
  return group == nullptr ? nullptr : &(group->*GroupInternals::kWatchdogLock);
}

bool watchdogRuns(c10d::Backend& backend) {
  const auto& group = static_cast<ProcessGroupHCCL&>(backend);
  return !(group.*GroupInternals::kBlockingWait) && !(group.*GroupInternals::kTerminated);
}

// torch_npu calls HCCL later, on its task queue's thread, when the step may have changed. So the
// collective is matched here, and only the effects travel.
void runWithTicket(std::string_view op, c10d::Backend& backend, GroupLabel label,
                   c10::function_ref<void()> collective) {
  if (watchdogLock(backend) == nullptr) {
    return collective();
  }
  setTicketInQueueOrder([&] {
    const Ticket ticket(op, label, [&] { return backend.getSequenceNumberForGroup() + 1; });
    return Injector::instance().reachCollective(op, label);
  }());
  collective();
  setTicketInQueueOrder(std::nullopt);
}

void installDumpWriter(int rank) {
  static std::once_flag once;
  std::call_once(once, [rank] {
    c10d_npu::DebugInfoWriter::registerWriter(std::make_unique<DumpWriter>(rank));
  });
}

}  // namespace pgsim::vendor
