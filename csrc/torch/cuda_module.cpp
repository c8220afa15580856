#include "torch/bindings.h"
#include "torch/nccl_backend.h"

PYBIND11_MODULE(pgsim_torch, module) {
  pgsim::bindExtension<pgsim::SimulatedProcessGroupNCCL, c10d::ProcessGroupNCCL>(
      module, "SimulatedProcessGroupNCCL");
}
