#pragma once

#include "torch/nccl_work.h"

namespace pgsim {

// torch's ProcessGroupNCCL, with switches that make it fail. All that follows a failure is torch's
// own code.
class SimulatedProcessGroupNCCL : public c10d::ProcessGroupNCCL {
 public:
  struct Settings {
    // Overrides TORCH_NCCL_BLOCKING_WAIT.
    std::optional<bool> blockingWait{};
    // Whether the process lives on when the heartbeat monitor tries to end it.
    bool survivesTermination = true;
  };

  SimulatedProcessGroupNCCL(c10::intrusive_ptr<c10d::Store> store, int rank, int size,
                            c10::intrusive_ptr<Options> options, Settings settings);
  ~SimulatedProcessGroupNCCL() override;

  // Each work made from now on reports an error.
  void simulateError();
  void resetError();
  // Each work made from now on stays incomplete until the reset. Its data still moves.
  void simulateTimeout();
  void resetTimeout();
  // Heartbeats stop until the latch is opened. Throws if the group has no watchdog.
  std::shared_ptr<Latch> stallWatchdog(Timeout duration = {});
  void simulateStuckDump();

  // What terminateProcess was called with.
  std::optional<std::string> termination();
  size_t commCacheSize();
  static std::chrono::milliseconds watchdogInterval();
  // False if the flight recorder is off.
  bool dumpDebugInfo();
  // Waits for pending work first. False if the group has no watchdog to make the report.
  bool enableDesyncDebug();

  void shutdown() override;
  void abort() override;
  std::exception_ptr checkForNCCLErrors(std::shared_ptr<c10d::NCCLComm>& comm) override;

 protected:
  c10::intrusive_ptr<WorkNCCL> initWork(at::Device& device, int rank, c10d::OpType opType,
                                        bool isP2P, const char* profilingTitle,
                                        const std::vector<at::Tensor>& inputs,
                                        const std::vector<at::Tensor>& outputs,
                                        bool record) override;
  void terminateProcess(const std::string& message) override;

 private:
  class Monitor;

  void stopThreads();
  void startThreads();
  void failWatchdogCopy(SimulatedWorkNCCL& work, const SimulatedFailure& failure,
                        const at::Device& device);
  void withdrawSimulatedErrors();

  const bool survivesTermination_;
  const std::exception_ptr simulatedError_;

  std::mutex switchMutex_;  // Guards everything below.
  SimulatedFailure failure_;
  std::optional<std::string> termination_;
  std::vector<std::shared_ptr<Latch>> watchdogStalls_;
  std::vector<std::future<void>> handovers_;
};

}  // namespace pgsim
