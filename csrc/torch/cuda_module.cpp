#include "torch/bindings.h"

#if PGSIM_HAS_LEGACY_NCCL
#include "torch/nccl_backend.h"
#endif

PYBIND11_MODULE(pgsim_torch, module) {
  pgsim::bindShared(module);
#if PGSIM_HAS_LEGACY_NCCL
  pgsim::bindSubclass<pgsim::SimulatedProcessGroupNCCL, c10d::ProcessGroupNCCL>(
      module, "SimulatedProcessGroupNCCL");
#endif
}
