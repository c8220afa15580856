#include <c10/cuda/CUDAStream.h>
#include <dlfcn.h>
#include <nccl.h>

#include <filesystem>
#include <torch/csrc/distributed/c10d/FlightRecorder.hpp>

#include "core/rebind.h"
#include "torch/dumps.h"
#include "torch/vendor.h"

#if PGSIM_HAS_LEGACY_NCCL
#include "torch/nccl_internals.h"
#endif
#if PGSIM_HAS_NCCL2
#include "torch/nccl2_internals.h"
#endif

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

// By name too, for a ProcessGroupNCCL2 whose members are unknown.
bool ownsBackend(c10d::Backend& backend) {
  return watchdogLock(backend) != nullptr ||
         std::string_view(typeid(backend).name()).starts_with("N4c10d5nccl2");
}

std::mutex* watchdogLock([[maybe_unused]] c10d::Backend& backend) {
#if PGSIM_HAS_LEGACY_NCCL
  if (auto* group = dynamic_cast<c10d::ProcessGroupNCCL*>(&backend)) {
    return &(group->*GroupInternals::kWatchdogLock);
  }
#endif
#if PGSIM_HAS_NCCL2
  if (auto* group = nccl2::groupOf(backend)) {
    return &nccl2::watchdogLock(*group);
  }
#endif
  return nullptr;
}

bool watchdogRuns([[maybe_unused]] c10d::Backend& backend) {
#if PGSIM_HAS_LEGACY_NCCL
  if (const auto* group = dynamic_cast<c10d::ProcessGroupNCCL*>(&backend)) {
    return !(group->*GroupInternals::kBlockingWait) && !(group->*GroupInternals::kTerminated);
  }
#endif
#if PGSIM_HAS_NCCL2
  if (auto* group = nccl2::groupOf(backend)) {
    return nccl2::watchdogRuns(*group);
  }
#endif
  return false;
}

uint64_t nextSequenceNumber([[maybe_unused]] std::string_view op, c10d::Backend& backend) {
#if PGSIM_HAS_LEGACY_NCCL
  // Sends and receives are numbered apart from collectives, and a coalesced batch counts once.
  constexpr int kBatchHasCollective = 0x02;
  constexpr int kBatchHasTransfer = 0x04;
  if (auto* group = dynamic_cast<c10d::ProcessGroupNCCL*>(&backend)) {
    const int batch = group->*GroupInternals::kCoalescingState;
    return op == "send" || op == "recv"
               ? group->*GroupInternals::kTransferSequence + !(batch & kBatchHasTransfer)
               : group->getSequenceNumberForGroup() + !(batch & kBatchHasCollective);
  }
#endif
#if PGSIM_HAS_NCCL2
  if (auto* group = nccl2::groupOf(backend)) {
    return group->getSequenceNumberForGroup() + 1;
  }
#endif
  return backend.getSequenceNumberForGroup() + 1;
}

// torch calls NCCL on this thread.
void runWithTicket(Ticket ticket, c10::function_ref<void()> collective) {
  const TicketScope scope(std::move(ticket));
  collective();
}

void launchHostFunction(c10::Device device, void (*function)(void*), void* argument) {
  C10_CUDA_CHECK(
      cudaLaunchHostFunc(c10::cuda::getCurrentCUDAStream(device.index()), function, argument));
}

// The watchdog aborts a communicator with no virtual call on the way.
void beforeLibraryAbort(void (*listener)()) {
  static const auto tell = listener;
  static const auto abort =
      reinterpret_cast<decltype(&ncclCommAbort)>(dlsym(RTLD_DEFAULT, "ncclCommAbort"));
  const auto tellAndAbort = +[](ncclComm_t comm) {
    tell();
    return abort(comm);
  };
  pgsim_rebind_function("ncclCommAbort", reinterpret_cast<void*>(tellAndAbort));
}

void installDumpWriter(int rank) {
  static std::once_flag once;
  std::call_once(
      once, [rank] { c10d::DebugInfoWriter::registerWriter(std::make_unique<DumpWriter>(rank)); });
}

}  // namespace pgsim::vendor
