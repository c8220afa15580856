#include "torch/bindings.h"
#include "torch/nccl_backend.h"

PYBIND11_MODULE(pgsim_torch, module) {
  pgsim::bindShared(module);
  pgsim::bindSubclass<pgsim::SimulatedProcessGroupNCCL, c10d::ProcessGroupNCCL>(
      module, "SimulatedProcessGroupNCCL");
}
