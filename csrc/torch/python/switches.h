// The Python face of a group that has switches.
#pragma once

#include "torch/groups/switches.h"
#include "torch/python/bindings.h"

namespace pgsim {

template <class Class>
Class withSwitches(Class bound) {
  using Group = typename Class::type;
  return bound.def("simulate_error", &Group::simulateError)
      .def("reset_error", &Group::resetError)
      .def("simulate_timeout", &Group::simulateTimeout)
      .def("reset_timeout", &Group::resetTimeout)
      .def(
          "stall_watchdog", [](Group& self) { return self.stallWatchdog(); }, WithoutGil())
      .def("simulate_stuck_dump", &Group::simulateStuckDump)
      .def("termination", &Group::termination);
}

template <class Backend, class Stock>
void bindSubclass(py::module_& module, const char* name) {
  module.attr("Backend") =
      withSwitches(py::class_<Backend, Stock, c10::intrusive_ptr<Backend>>(
                       module, name, py::release_gil_before_calling_cpp_dtor()))
          .def(py::init([](const c10::intrusive_ptr<c10d::Store>& store, int rank, int size,
                           const c10::intrusive_ptr<typename Stock::Options>& options,
                           std::optional<bool> blockingWait, bool survivesTermination) {
                 const py::gil_scoped_release withoutGil;
                 return c10::make_intrusive<Backend>(
                     store, rank, size, options, GroupSettings{blockingWait, survivesTermination});
               }),
               py::arg("store"), py::arg("rank"), py::arg("size"), py::arg("options"),
               py::kw_only(), py::arg("blocking_wait"), py::arg("survives_termination"))
          .def("comm_cache_size", &Backend::commCacheSize, WithoutGil())
          .def_static("watchdog_interval", &Backend::watchdogInterval)
          .def("dump_debug_info", &Backend::dumpDebugInfo, WithoutGil())
          .def("enable_desync_debug", &Backend::enableDesyncDebug, WithoutGil());
}

}  // namespace pgsim
