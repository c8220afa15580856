#include "torch/groups/accelerator.h"

#include <c10/core/DeviceGuard.h>
#include <dlfcn.h>
#include <torch_npu/csrc/framework/OpCommand.h>

#include <torch_npu/csrc/distributed/ProcessGroupHCCL.hpp>

#include "torch/groups/dumps.h"

namespace pgsim::accelerator {
namespace {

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
void setTicketInQueueOrder(std::optional<Ticket> ticket) {
  at_npu::native::OpCommand::RunOpApiV2("pgsim_ticket", [ticket = std::move(ticket)] {
    thread_local std::optional<TicketScope> scope;
    scope.reset();
    if (ticket) {
      scope.emplace(*ticket);
    }
    return 0;
  });
}

}  // namespace

const c10::DeviceType kDeviceType = c10::kPrivateUse1;
const c10::BackendComponent kBackendBit = c10::BackendComponent::PrivateUse1Bit;

std::shared_ptr<Capture> currentCapture() { return nullptr; }

// torch_npu makes communicators on this thread, but calls HCCL later, on its task queue's thread.
void runWithTicket(Ticket ticket, c10::function_ref<void()> collective) {
  const TicketScope forCommunicators({ticket.op, ticket.group, ticket.seq});
  setTicketInQueueOrder(std::move(ticket));
  try {
    collective();
  } catch (...) {
    // With the queue off, this thread's scopes have to end in order.
    try {
      setTicketInQueueOrder(std::nullopt);
    } catch (const std::exception&) {
    }
    throw;
  }
  setTicketInQueueOrder(std::nullopt);
}

void launchHostFunction(c10::Device device, void (*function)(void*), void* argument) {
  using Launch = aclError (*)(aclrtStream, void (*)(void*), void*);
  static const auto launch = reinterpret_cast<Launch>(dlsym(RTLD_DEFAULT, "aclrtLaunchHostFunc"));
  TORCH_CHECK(launch != nullptr, "pgsim needs a CANN that has aclrtLaunchHostFunc");
  const c10::DeviceGuard guard(device);  // stream() empties only the current device's task queue.
  const aclError error =
      launch(c10_npu::getCurrentNPUStream(device.index()).stream(), function, argument);
  TORCH_CHECK(error == ACL_SUCCESS, "aclrtLaunchHostFunc failed with ", error);
}

// torch_npu looks HCCL's functions up by itself, so pgsim/rank/devices/hardware.py watches its
// callers.
void beforeLibraryAbort(void (*)()) {}

void installDumpWriter(int rank) {
  static std::once_flag once;
  std::call_once(once, [rank] {
    c10d_npu::DebugInfoWriter::registerWriter(std::make_unique<DumpWriter>(rank));
  });
}

}  // namespace pgsim::accelerator
