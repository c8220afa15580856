#pragma once

#include "torch/backends/nccl/internals.h"
#include "torch/devices/cuda/stream_hold.h"
#include "torch/groups/switches.h"

namespace pgsim {

// The work that the caller holds. The watchdog's copy is sliced, so it has none of these overrides.
class SimulatedWorkNCCL : public c10d::ProcessGroupNCCL::WorkNCCL {
 public:
  // Copies torch's own work, so that its flight recorder entry stays attached.
  SimulatedWorkNCCL(const WorkNCCL& work, SimulatedFailure failure);

  bool isCompleted() override;
  std::exception_ptr checkForNCCLErrors() override;

  // Expires with this work.
  std::weak_ptr<const SimulatedFailure> lifetime() const { return failure_; }

 private:
  const std::shared_ptr<const SimulatedFailure> failure_;
};

// An event on the current device that stays pending until `latch` opens.
at::cuda::CUDAEvent eventPendingUntil(std::shared_ptr<Latch> latch);

}  // namespace pgsim
