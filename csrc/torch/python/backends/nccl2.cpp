#include "torch/backends/nccl2/subclass.h"
#include "torch/python/switches.h"

namespace pgsim {
namespace {

void bindNccl2(py::module_& module) {
  bindSubclass<SimulatedProcessGroupNCCL2, c10d::nccl2::ProcessGroupNCCL>(
      module, "SimulatedProcessGroupNCCL2");
}

const Bindings kNccl2Bindings(bindNccl2);

}  // namespace
}  // namespace pgsim
