// Once the watchdog has seen a work of ProcessGroupNCCL2 end, wait() and is_completed() answer from
// memory and make no call to CUDA. The race check would then miss the order that they give.
#pragma once

#include <torch/csrc/distributed/c10d/nccl2/WorkNCCL.hpp>

namespace pgsim::nccl2 {

// Call it once the work's last launch is on its stream.
void showWaitsFor(const c10::intrusive_ptr<c10d::nccl2::WorkNCCL>& work);

}  // namespace pgsim::nccl2
