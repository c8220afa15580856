#include "torch/backends/hccl/subclass.h"

#include <torch/csrc/distributed/c10d/TraceUtils.h>

#include "core/comm/ticket.h"
#include "torch/groups/accelerator.h"
#include "torch/groups/dumps.h"

namespace pgsim {

// The work that the caller holds. The watchdog's copy is sliced, so it has none of these overrides.
class SimulatedProcessGroupHCCL::Work final : public WorkHCCL {
 public:
  Work(const WorkHCCL& work, SimulatedFailure failure)
      : WorkHCCL(work), failure_(std::move(failure)) {}

  bool isCompleted() override {
    const bool completed = WorkHCCL::isCompleted();
    return failure_.holdsWork() ? exception() != nullptr : completed;
  }

  std::exception_ptr checkForHCCLErrors(const Comms& comms) const override {
    return failure_.error ? failure_.error : WorkHCCL::checkForHCCLErrors(comms);
  }

  static uint64_t sequenceOf(const WorkHCCL& work) { return work.*&Work::seq_; }

  static bool hasRunOutOfTime(const WorkHCCL& work) {
    return Clock::now() - work.*&Work::workStartTime_ >=
           std::chrono::duration<double>(work.*&Work::opTimeout_);
  }

 private:
  const SimulatedFailure failure_;
};

SimulatedProcessGroupHCCL::SimulatedProcessGroupHCCL(const c10::intrusive_ptr<c10d::Store>& store,
                                                     int rank, int size,
                                                     c10::intrusive_ptr<Options> options,
                                                     GroupSettings settings)
    : ProcessGroupHCCL(store, rank, size, std::move(options)),
      Switches(*this, "HCCL"),
      survivesTermination_(settings.survivesTermination) {
  const auto& globalRanks = options_->global_ranks_in_group;
  accelerator::installDumpWriter(globalRanks.empty() ? rank
                                                     : static_cast<int>(globalRanks.at(rank)));
  // The base class has started its threads, and the monitor may be running the base's method.
  stopThreads();
  if (settings.blockingWait.value_or(blockingWait_) != blockingWait_) {
    blockingWait_ = *settings.blockingWait;
    asyncErrorHandling_ = blockingWait_ ? c10d_npu::NoHandling : c10d_npu::TearDown;
  }
  startThreads();
}

// The threads call this class's methods, so they end before it does.
SimulatedProcessGroupHCCL::~SimulatedProcessGroupHCCL() {
  releaseGroup();
  stopThreads();
}

void SimulatedProcessGroupHCCL::stopThreads() {
  // Set under each thread's lock, so that neither can miss its notification.
  const auto signal = [](std::mutex& mutex, std::atomic<bool>& flag,
                         std::condition_variable& wakeUp) {
    const std::lock_guard lock(mutex);
    flag = true;
    wakeUp.notify_all();
  };
  signal(workMetaListMutex_, terminateProcessGroup_, workMetaListCV_);
  watchdog_->notify();
  watchdog_->join();
  signal(monitorMutex_, terminateHeartbeatMonitorThread_, monitorWakeUpCV_);
  if (hcclHeartbeatMonitorThread_.joinable()) {
    hcclHeartbeatMonitorThread_.join();
  }
}

void SimulatedProcessGroupHCCL::startThreads() {
  terminateProcessGroup_ = false;
  terminateHeartbeatMonitorThread_ = false;
  watchdog_->start();
}

size_t SimulatedProcessGroupHCCL::commCacheSize() {
  const std::lock_guard lock(mutex_);
  return devHCCLCommMap_.size();
}

std::chrono::milliseconds SimulatedProcessGroupHCCL::watchdogInterval() {
  return std::chrono::milliseconds(kWatchdogThreadSleepMillis);
}

bool SimulatedProcessGroupHCCL::dumpDebugInfo() { return dumpDebuggingInfo(); }

bool SimulatedProcessGroupHCCL::enableDesyncDebug() {
  if (blockingWait_ || terminateProcessGroup_) {
    return false;
  }
  // Older works have no start event for the debugger to look at, and stopping clears them.
  stopThreads();
  desyncDebug_ = true;
  watchdog_->setDesyncDebug(true);
  startThreads();
  return true;
}

void SimulatedProcessGroupHCCL::shutdown() {
  releaseDumps(static_cast<c10d::Backend*>(this));
  ProcessGroupHCCL::shutdown();
}

void SimulatedProcessGroupHCCL::abort() {
  resetError();
  resetTimeout();
  const TicketScope endsStuckWork({kHandsOnAbort, {}});
  ProcessGroupHCCL::abort("abort() was called");
}

// The watchdog calls this at the start of each round, with the list of works locked.
std::exception_ptr SimulatedProcessGroupHCCL::checkForHCCLErrors(const Comms& comms) {
  hideHeldWork();
  const std::exception_ptr error = currentFailure().error;
  return error ? error : ProcessGroupHCCL::checkForHCCLErrors(comms);
}

// The watchdog tests for a timeout before it tests for completion. So a work that it first sees
// when its time is up times out, just as one that never completes would.
void SimulatedProcessGroupHCCL::hideHeldWork() {
  const std::lock_guard lock(heldMutex_);
  workMetaList_.splice(workMetaList_.begin(), hidden_);
  std::erase_if(held_, [](const auto& work) { return work.second->isOpen(); });
  for (auto next = workMetaList_.begin(); next != workMetaList_.end();) {
    const auto work = next++;
    if (held_.contains(work->is_dispatched) && !Work::hasRunOutOfTime(*work)) {
      hidden_.splice(hidden_.end(), workMetaList_, work);
      ++heartbeat_;  // As the watchdog would for a pending work.
    }
  }
}

c10::intrusive_ptr<c10d_npu::ProcessGroupHCCL::WorkHCCL> SimulatedProcessGroupHCCL::initWork(
    std::vector<at::Device> devices, int rank, c10d::OpType opType, const char* profilingTitle,
    const std::vector<at::Tensor>& inputs, const std::vector<at::Tensor>& outputs, bool record) {
  auto plain = ProcessGroupHCCL::initWork(std::move(devices), rank, opType, profilingTitle, inputs,
                                          outputs, record);
  const SimulatedFailure failure = currentFailure();
  if (!failure) {
    return plain;
  }
  if (failure.timeoutEnds && asyncErrorHandling_ != c10d_npu::NoHandling) {
    const std::lock_guard lock(heldMutex_);
    held_.emplace(plain->is_dispatched, failure.timeoutEnds);
    if (desyncDebug_) {  // The watchdog would note its start, if it saw it.
      c10d::traceUpdate(store_, c10d::getTraceStartKey("HCCL", rank_), Work::sequenceOf(*plain),
                        c10d::opTypeToString(opType));
    }
  }
  return c10::make_intrusive<Work>(*plain, failure);
}

void SimulatedProcessGroupHCCL::heartbeatMonitor() {
  try {
    ProcessGroupHCCL::heartbeatMonitor();
  } catch (const ProcessSpared&) {
  }
}

// torch_npu 2.13's monitor never leaves its loop, so it does not get here.
void SimulatedProcessGroupHCCL::terminateProcess(std::string message) {
  recordTermination(message);
  if (!survivesTermination_) {
    ProcessGroupHCCL::terminateProcess(std::move(message));
  }
  throw ProcessSpared{};
}

}  // namespace pgsim
