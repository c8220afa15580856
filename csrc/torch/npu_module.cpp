#include "torch/bindings.h"
#include "torch/hccl_backend.h"

PYBIND11_MODULE(pgsim_torch, module) {
  pgsim::bindShared(module);
  pgsim::bindSubclass<pgsim::SimulatedProcessGroupHCCL, c10d_npu::ProcessGroupHCCL>(
      module, "SimulatedProcessGroupHCCL");
}
