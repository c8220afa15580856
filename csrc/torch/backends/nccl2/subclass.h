#pragma once

#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>

#include "torch/groups/switches.h"

namespace pgsim {

// torch's ProcessGroupNCCL2, with switches that make it fail. All that follows a failure is torch's
// own code.
class SimulatedProcessGroupNCCL2 : public c10d::nccl2::ProcessGroupNCCL, public Switches {
 public:
  SimulatedProcessGroupNCCL2(c10::intrusive_ptr<c10d::Store> store, int rank, int size,
                             c10::intrusive_ptr<Options> options, GroupSettings settings);
  ~SimulatedProcessGroupNCCL2() override;

  size_t commCacheSize() { return getCommPtr() != 0; }
  static std::chrono::milliseconds watchdogInterval() { return std::chrono::seconds(1); }
  // False if the flight recorder is off.
  bool dumpDebugInfo();
  // The class makes no such report.
  bool enableDesyncDebug() { return false; }

  // The stock one is inline, and calls a function that the wheel does not export.
  bool collectivesTimingEnabled() const override;
  void shutdown() override;
  void abort() override;
  // Each work asks it, so it stands for the legacy class's checkForNCCLErrors and isCompleted.
  c10d::ErrorType getError() override;

 private:
  using Stock = c10d::nccl2::ProcessGroupNCCL;

  static void enqueue(Stock& group, const c10::intrusive_ptr<c10d::nccl2::WorkNCCL>& work,
                      cudaStream_t stream);
  using Enqueue = decltype(&enqueue);
  static const Enqueue stockEnqueue;

  static void interceptOnce();
  void failIfAsked(c10d::Work& work);
  // Returns whether the process lives on.
  bool spareProcess(const std::string& reason);

  const bool survivesTermination_;
};

}  // namespace pgsim
