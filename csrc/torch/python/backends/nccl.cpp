#include "torch/backends/nccl/subclass.h"
#include "torch/python/switches.h"

namespace pgsim {
namespace {

void bindNccl(py::module_& module) {
  bindSubclass<SimulatedProcessGroupNCCL, c10d::ProcessGroupNCCL>(module,
                                                                  "SimulatedProcessGroupNCCL");
}

const Bindings kNcclBindings(bindNccl);

}  // namespace
}  // namespace pgsim
