#include "torch/backends/gloo/faults.h"
#include "torch/python/switches.h"

namespace pgsim {
namespace {

void bindGloo(py::module_& module) {
  withSwitches(
      py::class_<GlooSwitches>(module, "GlooSwitches", py::release_gil_before_calling_cpp_dtor()))
      .def(py::init<c10::intrusive_ptr<c10d::Backend>>());
  module.def("route_gloo_over_hosts", &routeGlooOverHosts);
}

const Bindings kGlooBindings(bindGloo);

}  // namespace
}  // namespace pgsim
