#pragma once

#include "torch/backends/nccl/work.h"

namespace pgsim {

// torch's ProcessGroupNCCL, with switches that make it fail. All that follows a failure is torch's
// own code.
class SimulatedProcessGroupNCCL : public c10d::ProcessGroupNCCL, public Switches {
 public:
  SimulatedProcessGroupNCCL(c10::intrusive_ptr<c10d::Store> store, int rank, int size,
                            c10::intrusive_ptr<Options> options, GroupSettings settings);
  ~SimulatedProcessGroupNCCL() override;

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

  std::mutex handoverMutex_;  // Guards handovers_.
  std::vector<std::future<void>> handovers_;
};

}  // namespace pgsim
