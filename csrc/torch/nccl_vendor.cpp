#include <filesystem>
#include <torch/csrc/distributed/c10d/FlightRecorder.hpp>

#include "torch/dumps.h"
#include "torch/nccl_internals.h"
#include "torch/vendor.h"

namespace pgsim::vendor {
namespace {

// torch's rule for the default writer, which it gives no way to extend.
std::string dumpFilePrefix() {
  std::string prefix =
      c10d::getCvarString({"TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE"}, "");
  if (prefix.empty()) {
    const std::string homeCache = c10d::getCvarString({"HOME"}, "/tmp") + "/.cache";
    const std::string folder =
        c10d::getCvarString({"XDG_CACHE_HOME"}, homeCache.c_str()) + "/torch";
    std::error_code reportedByTheWrite;
    std::filesystem::create_directories(folder, reportedByTheWrite);
    prefix = folder + "/comm_lib_trace_rank_";
  }
  return prefix;
}

class DumpWriter final : public c10d::DebugInfoWriter {
 public:
  explicit DumpWriter(int rank) : DebugInfoWriter("", rank) {}

  std::string getWriterTarget() override { return dumpFilePrefix() + std::to_string(rank_); }

  void write(const std::string& trace) override {
    writeDump(trace, [&] {
      filename_ = getWriterTarget();
      DebugInfoWriter::write(trace);
    });
  }
};

}  // namespace

const c10::DeviceType kDeviceType = c10::kCUDA;
const c10::BackendComponent kBackendBit = c10::BackendComponent::CUDABit;

std::mutex* watchdogLock(c10d::Backend& backend) {
  auto* group = dynamic_cast<c10d::ProcessGroupNCCL*>(&backend);
  return group == nullptr ? nullptr : &(group->*GroupInternals::kWatchdogLock);
}

bool watchdogRuns(c10d::Backend& backend) {
  const auto& group = static_cast<c10d::ProcessGroupNCCL&>(backend);
  return !(group.*GroupInternals::kBlockingWait) && !(group.*GroupInternals::kTerminated);
}

// torch calls NCCL on this thread, once it has checked the arguments and counted the call.
void runWithTicket(std::string_view op, c10d::Backend& backend, GroupLabel label,
                   c10::function_ref<void()> collective) {
  const Ticket ticket(op, std::move(label), [&]() -> std::optional<uint64_t> {
    auto* group = dynamic_cast<c10d::ProcessGroupNCCL*>(&backend);
    if (group == nullptr) {
      return std::nullopt;
    }
    // Sends and receives are numbered apart from collectives.
    return op == "send" || op == "recv" ? group->*GroupInternals::kTransferSequence
                                        : group->getSequenceNumberForGroup();
  });
  collective();
}

void installDumpWriter(int rank) {
  static std::once_flag once;
  std::call_once(
      once, [rank] { c10d::DebugInfoWriter::registerWriter(std::make_unique<DumpWriter>(rank)); });
}

}  // namespace pgsim::vendor
