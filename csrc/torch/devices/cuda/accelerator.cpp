#include "torch/groups/accelerator.h"

#include <c10/cuda/CUDAStream.h>
#include <dlfcn.h>
#include <nccl.h>

#include <filesystem>
#include <torch/csrc/distributed/c10d/FlightRecorder.hpp>

#include "core/base/rebind.h"
#include "cuda/context/context.h"
#include "torch/groups/dumps.h"

namespace pgsim::accelerator {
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

// Only the stand-in begins one, so the handle is then its own.
std::shared_ptr<Capture> currentCapture() {
  const cudaStream_t handle =
      Capture::isAnyUnderWay() ? c10::cuda::getCurrentCUDAStream().stream() : nullptr;
  return cuda::isDefault(handle) ? nullptr : Capture::of(handle->stream);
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

}  // namespace pgsim::accelerator
