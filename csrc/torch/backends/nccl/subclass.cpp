#include "torch/backends/nccl/subclass.h"

#include "torch/groups/accelerator.h"
#include "torch/groups/dumps.h"

namespace pgsim {
namespace {

using namespace std::chrono_literals;

bool isReady(const std::future<void>& future) {
  return future.wait_for(0s) == std::future_status::ready;
}

}  // namespace

class SimulatedProcessGroupNCCL::Monitor final : public HeartbeatMonitor {
 public:
  using HeartbeatMonitor::HeartbeatMonitor;

  void runLoop() override {
    try {
      HeartbeatMonitor::runLoop();
    } catch (const ProcessSpared&) {
    }
  }
};

SimulatedProcessGroupNCCL::SimulatedProcessGroupNCCL(c10::intrusive_ptr<c10d::Store> store,
                                                     int rank, int size,
                                                     c10::intrusive_ptr<Options> options,
                                                     GroupSettings settings)
    : ProcessGroupNCCL(std::move(store), rank, size, std::move(options)),
      Switches(*this, "NCCL"),
      survivesTermination_(settings.survivesTermination) {
  const auto& globalRanks = options_->global_ranks_in_group;
  accelerator::installDumpWriter(globalRanks.empty() ? rank
                                                     : static_cast<int>(globalRanks.at(rank)));
  // The base class has started its threads, and they read both of the things that change here.
  stopThreads();
  blockingWait_ = settings.blockingWait.value_or(blockingWait_);
  startThreads();
}

SimulatedProcessGroupNCCL::~SimulatedProcessGroupNCCL() {
  releaseGroup();
  // The base class would abort too, but its threads must be gone before this object's members are.
  if (!terminateProcessGroup_) {
    try {
      abort();
    } catch (const std::exception& error) {
      LOG(ERROR) << error.what();
    }
  }
  handovers_.clear();
  stopThreads();
}

void SimulatedProcessGroupNCCL::stopThreads() {
  terminateProcessGroup_ = true;
  // The watchdog starts the monitor, so it is joined first. Both notifications are sent without the
  // lock and can be missed; the monitor would then sleep for a whole heartbeat timeout.
  const auto joined = std::async(std::launch::async, [this] {
    watchdog_->join();
    heartbeatMonitor_->join();
  });
  do {
    watchdog_->notify();
    heartbeatMonitor_->stop();
  } while (joined.wait_for(5ms) != std::future_status::ready);
}

void SimulatedProcessGroupNCCL::startThreads() {
  heartbeatMonitor_ = std::make_unique<Monitor>(this);
  watchdog_ = std::make_unique<Watchdog>(this);
  terminateProcessGroup_ = false;
  if (!blockingWait_) {
    watchdog_->start();
  }
}

size_t SimulatedProcessGroupNCCL::commCacheSize() {
  const std::lock_guard lock(mutex_);
  return devNCCLCommMap_.size();
}

std::chrono::milliseconds SimulatedProcessGroupNCCL::watchdogInterval() {
  return std::chrono::milliseconds(kWatchdogThreadSleepMillis);
}

bool SimulatedProcessGroupNCCL::dumpDebugInfo() { return dumpDebuggingInfo(); }

bool SimulatedProcessGroupNCCL::enableDesyncDebug() {
  if (blockingWait_ || terminateProcessGroup_) {
    return false;
  }
  // Watchdog::setDesyncDebug only sets a flag: the debugger is set up when a watchdog is made.
  stopThreads();
  const auto level = std::exchange(dist_debug_level_, c10d::DebugLevel::Detail);
  startThreads();
  dist_debug_level_ = level;
  enableCollectivesTiming();
  return true;
}

void SimulatedProcessGroupNCCL::shutdown() {
  releaseDumps(static_cast<c10d::Backend*>(this));
  ProcessGroupNCCL::shutdown();
  resetTimeout();
}

void SimulatedProcessGroupNCCL::abort() {
  resetTimeout();
  withdrawSimulatedErrors();
  ProcessGroupNCCL::abort();
}

// The watchdog of an aborted group no longer looks for errors, so it must not find ours. If it has
// found one already, it keeps the lock and it is too late.
void SimulatedProcessGroupNCCL::withdrawSimulatedErrors() {
  std::unique_lock lock(workMetaListMutex_, std::defer_lock);
  for (int attempt = 0; attempt < 20 && !lock.try_lock(); ++attempt) {
    Clock::sleepFor(1ms);
  }
  if (lock) {
    for (WorkNCCL& copy : workMetaList_) {
      if (copy.exception() == simulatedError()) {
        copy.setException(nullptr);
      }
    }
  }
}

std::exception_ptr SimulatedProcessGroupNCCL::checkForNCCLErrors(
    std::shared_ptr<c10d::NCCLComm>& comm) {
  const std::exception_ptr error = currentFailure().error;
  return error ? error : ProcessGroupNCCL::checkForNCCLErrors(comm);
}

c10::intrusive_ptr<c10d::ProcessGroupNCCL::WorkNCCL> SimulatedProcessGroupNCCL::initWork(
    at::Device& device, int rank, c10d::OpType opType, bool isP2P, const char* profilingTitle,
    const std::vector<at::Tensor>& inputs, const std::vector<at::Tensor>& outputs, bool record) {
  auto plain = ProcessGroupNCCL::initWork(device, rank, opType, isP2P, profilingTitle, inputs,
                                          outputs, record);
  const SimulatedFailure failure = currentFailure();
  if (!failure) {
    return plain;
  }
  auto work = c10::make_intrusive<SimulatedWorkNCCL>(*plain, failure);
  // The parts of a coalesced call never reach the watchdog. A lone send or receive does, though it
  // is recorded later.
  if (!blockingWait_ && (record || (isP2P && coalescing_state_ == 0))) {
    failWatchdogCopy(*work, failure, device);
  }
  return work;
}

// torch hands the watchdog a copy of the work after initWork returns, with no hook in between. So a
// helper thread waits for the copy and changes it. Until then the streams that the work can be on
// are held, so that the watchdog cannot retire it first.
void SimulatedProcessGroupNCCL::failWatchdogCopy(SimulatedWorkNCCL& work,
                                                 const SimulatedFailure& failure,
                                                 const at::Device& device) {
  const c10::cuda::CUDAGuard onDevice(device);
  struct Events {
    std::shared_ptr<at::cuda::CUDAEvent> real;  // The flight recorder points at it.
    at::cuda::CUDAEvent pending;
  };
  const auto events = std::make_shared<Events>(work.*WorkInternals::kEndEvent);
  if (!failure.error) {
    events->pending = eventPendingUntil(failure.timeoutEnds);
  }

  const auto changeCopy = [this, events, failure] {
    const std::lock_guard lock(workMetaListMutex_);
    for (WorkNCCL& copy : workMetaList_) {
      auto& endEvent = copy.*WorkInternals::kEndEvent;
      if (endEvent != events->real) {
        continue;
      }
      if (failure.error) {
        copy.setException(failure.error);
        if (const auto result = copy.getFutureResult(); !result->completed()) {
          result->markCompleted(static_cast<uint8_t>(c10d::WorkResult::COMM_ERROR));
        }
      } else {
        endEvent = std::shared_ptr<at::cuda::CUDAEvent>(events, &events->pending);
      }
      return true;
    }
    return false;
  };

  const auto changed = std::make_shared<Latch>();
  holdStream(c10::cuda::getCurrentCUDAStream(device.index()), changed);
  for (const auto& [key, stream] : ncclStreams_) {
    holdStream(stream, changed);
  }
  const std::lock_guard lock(handoverMutex_);
  std::erase_if(handovers_, isReady);
  handovers_.push_back(std::async(std::launch::async, [=, this, lifetime = work.lifetime()] {
    while (true) {
      // Read before the look: a work that is gone has been enqueued, or never will be.
      const bool lastLook = lifetime.expired();
      if (terminateProcessGroup_ || changeCopy() || lastLook) {
        break;
      }
      Clock::sleepFor(100us);
    }
    changed->open();
  }));
}

void SimulatedProcessGroupNCCL::terminateProcess(const std::string& message) {
  recordTermination(message);
  if (!survivesTermination_) {
    ProcessGroupNCCL::terminateProcess(message);
  }
  throw ProcessSpared{};
}

}  // namespace pgsim
