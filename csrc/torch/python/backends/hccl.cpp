#include "torch/backends/hccl/subclass.h"
#include "torch/python/switches.h"

namespace pgsim {
namespace {

void bindHccl(py::module_& module) {
  bindSubclass<SimulatedProcessGroupHCCL, c10d_npu::ProcessGroupHCCL>(module,
                                                                      "SimulatedProcessGroupHCCL");
}

const Bindings kHcclBindings(bindHccl);

}  // namespace
}  // namespace pgsim
