#pragma once

#include <torch_npu/csrc/distributed/ProcessGroupHCCL.hpp>

#include "torch/groups/switches.h"

namespace pgsim {

// torch_npu's ProcessGroupHCCL, with switches that make it fail. All that follows a failure is
// torch_npu's own code.
class SimulatedProcessGroupHCCL : public c10d_npu::ProcessGroupHCCL, public Switches {
 public:
  using Comms = std::vector<std::shared_ptr<c10d_npu::HCCLComm>>;

  SimulatedProcessGroupHCCL(const c10::intrusive_ptr<c10d::Store>& store, int rank, int size,
                            c10::intrusive_ptr<Options> options, GroupSettings settings);
  ~SimulatedProcessGroupHCCL() override;

  size_t commCacheSize();
  static std::chrono::milliseconds watchdogInterval();
  // False if the flight recorder is off.
  bool dumpDebugInfo();
  // Forgets pending work. False if the group has no watchdog to make the report.
  bool enableDesyncDebug();

  void shutdown() override;
  // The stock group ignores this, as its own abort takes an argument.
  void abort() override;

 protected:
  std::exception_ptr checkForHCCLErrors(const Comms& comms) override;
  c10::intrusive_ptr<WorkHCCL> initWork(std::vector<at::Device> devices, int rank,
                                        c10d::OpType opType, const char* profilingTitle,
                                        const std::vector<at::Tensor>& inputs,
                                        const std::vector<at::Tensor>& outputs,
                                        bool record) override;
  void heartbeatMonitor() override;
  void terminateProcess(std::string message) override;

 private:
  class Work;

  void stopThreads();
  void startThreads();
  void hideHeldWork();

  const bool survivesTermination_;

  std::mutex heldMutex_;  // Guards held_.
  // By the flag that a work shares with the watchdog's copy of it.
  std::map<std::shared_ptr<bool>, std::shared_ptr<Latch>> held_;
  // The watchdog's copies of those, out of its sight. Guarded by workMetaListMutex_.
  std::list<WorkHCCL> hidden_;
};

}  // namespace pgsim
