// For devices that appear after torch has been in use.
#include <torch/csrc/autograd/engine.h>
#include <torch/library.h>

namespace pgsim {
namespace {

using torch::autograd::Engine;

struct EngineInternals : Engine {
  static constexpr auto kThreadPool = &EngineInternals::thread_pool_shared_;
  static constexpr auto kDeviceQueues = &EngineInternals::device_ready_queues_;
  static constexpr auto kStartDeviceThreads = &EngineInternals::start_device_threads;
};

// Autograd starts a thread for each device at the first backward pass, and never looks again.
void startMissedAutogradThreads() {
  Engine& engine = Engine::get_default_engine();
  if (engine.*EngineInternals::kThreadPool && (engine.*EngineInternals::kDeviceQueues).empty()) {
    (engine.*EngineInternals::kStartDeviceThreads)();
  }
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(pgsim, library) {
  library.def("start_missed_autograd_threads", startMissedAutogradThreads);
}

}  // namespace pgsim
