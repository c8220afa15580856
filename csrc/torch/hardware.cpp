#include "torch/hardware.h"

#include <thread>

#include "core/injector.h"
#include "torch/switches.h"
#include "torch/vendor.h"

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
  std::call_once(once, vendor::beforeLibraryAbort, releaseHoldsSoon);
  using Hold = std::pair<std::shared_ptr<Latch>, Timeout>;
  std::unique_lock lock(holds().mutex);
  auto hold = std::make_unique<Hold>(holds().released, duration);
  lock.unlock();
  vendor::launchHostFunction(
      device,
      [](void* argument) {
        const std::unique_ptr<Hold> own(static_cast<Hold*>(argument));
        own->first->wait(own->second);
      },
      hold.get());
  hold.release();
}

void failThroughSubclass(c10d::Backend& backend, c10::Device device, const std::string& message) {
  auto* switches = dynamic_cast<Switches*>(&backend);
  if (switches == nullptr) {
    return Job::instance().log("error",
                               {{"message",
                                 "on hardware, comm_error cannot act on ProcessGroupNCCL2, or on a "
                                 "group that split_group or shrink_group made"}});
  }
  logCommFailure(Job::instance(), message);
  switches->failWith(message);
  holdCurrentStream(device, std::nullopt);
}

}  // namespace

void runOnHardware(CollectiveCall& call, c10d::Backend& backend, const std::vector<Fault>& faults) {
  const auto corruptSide = [&](Corruption::In side) {
    for (const Fault& fault : faults) {
      if (fault.kind != FaultKind::Corrupt || fault.corruption.in != side) {
        continue;
      }
      if (const auto work = side == Corruption::In::Output ? call.work() : nullptr) {
        work->wait();
      }
      corruptTensor(call.tensorFor(side), fault.corruption);
      fault.receipt.confirm();
    }
  };
  corruptSide(Corruption::In::Input);
  // A barrier's tensor may have no index, which means the current device.
  const std::vector<at::Tensor> results = call.results();
  const c10::Device device = results.empty() ? vendor::kDeviceType : results[0].device();
  for (const Fault& fault : faults) {
    if (fault.kind == FaultKind::CommError) {
      fault.receipt.confirm();
      failThroughSubclass(backend, device, describeCommError(fault));
    } else if (fault.kind == FaultKind::Hang || fault.kind == FaultKind::Slow) {
      fault.receipt.confirm();
      holdCurrentStream(device, fault.duration);
    }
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
