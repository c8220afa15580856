#include "torch/groups/hardware.h"

#include <thread>

#include "core/record/job.h"
#include "torch/groups/accelerator.h"
#include "torch/groups/switches.h"

namespace pgsim {
namespace {

// Lets the library raise its abort flag first, so that the freed kernel sends nothing.
constexpr auto kAbortHeadStart = std::chrono::milliseconds(200);

struct Holds {
  std::mutex mutex;  // Guards released.
  std::shared_ptr<Latch> released = std::make_shared<Latch>();
};

Holds& holds() {
  static auto& instance = *new Holds;
  return instance;
}

void holdCurrentStream(c10::Device device, Timeout duration) {
  static std::once_flag once;
  std::call_once(once, accelerator::beforeLibraryAbort, releaseHoldsSoon);
  using Hold = std::pair<std::shared_ptr<Latch>, Timeout>;
  std::unique_lock lock(holds().mutex);
  auto hold = std::make_unique<Hold>(holds().released, duration);
  lock.unlock();
  accelerator::launchHostFunction(
      device,
      [](void* argument) {
        const std::unique_ptr<Hold> own(static_cast<Hold*>(argument));
        own->first->wait(own->second);
      },
      hold.get());
  hold.release();
}

void obstructOnStream(const CollectiveEffect& effect, c10d::Backend& backend, c10::Device device) {
  auto* switches = dynamic_cast<Switches*>(&backend);
  if (effect.error != CommError::None && switches == nullptr) {
    effect.receipt.confirm();
    return Job::instance().log(
        events::kError,
        "on hardware, comm_error cannot act on a group that pgsim did not make, "
        "such as one from split_group or shrink_group");
  }
  effect.obstruct(
      Job::instance(), [&](const CommFailure& failure) { switches->failWith(failure.what()); },
      [&](Timeout duration) {
        holdCurrentStream(device, duration);
        return true;
      });
}

}  // namespace

void runOnHardware(CollectiveCall& call, c10d::Backend& backend,
                   const std::vector<CollectiveEffect>& effects) {
  const auto corruptSide = [&](Corruption::In side) {
    for (const CollectiveEffect& effect : effects) {
      effect.damage(side, [&](const Corruption& corruption) {
        if (const auto work = side == Corruption::In::Output ? call.work() : nullptr) {
          work->wait();
        }
        corruptTensor(call.tensorFor(side), corruption);
      });
    }
  };
  // The input comes first here, as changing it would wait for a stream that is held.
  corruptSide(Corruption::In::Input);
  // A barrier's tensor may have no index, which means the current device.
  const std::vector<at::Tensor> results = call.results();
  const c10::Device device = results.empty() ? accelerator::kDeviceType : results[0].device();
  for (const CollectiveEffect& effect : effects) {
    obstructOnStream(effect, backend, device);
  }
  call.run();
  corruptSide(Corruption::In::Output);
}

void releaseHoldsSoon() {
  const std::lock_guard lock(holds().mutex);
  std::thread([released = std::exchange(holds().released, std::make_shared<Latch>())] {
    Clock::sleepFor(kAbortHeadStart);
    released->open();
  }).detach();
}

}  // namespace pgsim
