// The Python face of the subclass and the injector. pgsim/native/extension.py describes it.
#pragma once

#include <c10/util/env.h>
#include <pybind11/chrono.h>
#include <pybind11/functional.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "core/injector.h"
#include "torch/dumps.h"
#include "torch/switches.h"
#include "torch/triggers.h"

PYBIND11_DECLARE_HOLDER_TYPE(T, c10::intrusive_ptr<T>, true)

namespace pgsim {

namespace py = pybind11;
using WithoutGil = py::call_guard<py::gil_scoped_release>;

// A Python subclass of torch's own ProcessGroup holds the GIL during each collective, which would
// turn a blocked collective into a blocked interpreter. A subclass of this one does not.
struct NativeProcessGroup : c10d::ProcessGroup {
  using ProcessGroup::ProcessGroup;
};

template <class Backend, class Stock>
void bindGroups(py::module_& module, const char* name) {
  py::class_<NativeProcessGroup, c10d::ProcessGroup, c10::intrusive_ptr<NativeProcessGroup>>(
      module, "NativeProcessGroup", py::release_gil_before_calling_cpp_dtor())
      .def(py::init([](const c10::intrusive_ptr<c10d::Store>& store, int rank, int size) {
        return c10::make_intrusive<NativeProcessGroup>(store, rank, size);
      }));

  py::class_<Latch, std::shared_ptr<Latch>>(module, "Stall").def("end", &Latch::open);

  module.attr("Backend") =
      py::class_<Backend, Stock, c10::intrusive_ptr<Backend>>(
          module, name, py::release_gil_before_calling_cpp_dtor())
          .def(py::init([](const c10::intrusive_ptr<c10d::Store>& store, int rank, int size,
                           const c10::intrusive_ptr<typename Stock::Options>& options,
                           std::optional<bool> blockingWait, bool survivesTermination) {
                 const py::gil_scoped_release withoutGil;
                 return c10::make_intrusive<Backend>(
                     store, rank, size, options, GroupSettings{blockingWait, survivesTermination});
               }),
               py::arg("store"), py::arg("rank"), py::arg("size"), py::arg("options"),
               py::kw_only(), py::arg("blocking_wait"), py::arg("survives_termination"))
          .def("simulate_error", &Backend::simulateError)
          .def("reset_error", &Backend::resetError)
          .def("simulate_timeout", &Backend::simulateTimeout)
          .def("reset_timeout", &Backend::resetTimeout)
          .def(
              "stall_watchdog", [](Backend& self) { return self.stallWatchdog(); }, WithoutGil())
          .def("simulate_stuck_dump", &Backend::simulateStuckDump)
          .def("termination", &Backend::termination)
          .def("comm_cache_size", &Backend::commCacheSize, WithoutGil())
          .def_static("watchdog_interval", &Backend::watchdogInterval)
          .def("dump_debug_info", &Backend::dumpDebugInfo, WithoutGil())
          .def("enable_desync_debug", &Backend::enableDesyncDebug, WithoutGil());
}

inline Fault faultFrom(const py::dict& fields) {
  static const std::map<std::string, FaultKind> kinds = {
      {"hang", FaultKind::Hang},
      {"comm_error", FaultKind::CommError},
      {"watchdog_stall", FaultKind::WatchdogStall},
      {"dump_stall", FaultKind::DumpStall},
      {"kill", FaultKind::Kill},
      {"uce", FaultKind::Uce},
      {"device_error", FaultKind::DeviceError},
  };
  static const std::map<std::string, CommError> errors = {
      {"remote", CommError::Remote},
      {"system", CommError::System},
      {"internal", CommError::Internal},
  };
  static const std::map<std::string, DeviceError> deviceErrors = {
      {"ecc", DeviceError::Ecc},
      {"link", DeviceError::Link},
      {"retry_failed", DeviceError::RetryFailed},
  };
  const auto read = [&]<class T>(const char* key, T& field) { field = fields[key].cast<T>(); };
  Fault fault;
  fault.kind = kinds.at(fields["kind"].cast<std::string>());
  if (fault.kind == FaultKind::CommError) {
    fault.error = errors.at(fields["code"].cast<std::string>());
  } else if (fault.kind == FaultKind::DeviceError) {
    fault.deviceError = deviceErrors.at(fields["code"].cast<std::string>());
  }
  read("plan_index", fault.planIndex);
  read("ranks", fault.ranks);
  read("random_pick", fault.randomPick);
  read("at_collective", fault.atCollective);
  read("op", fault.op);
  read("group", fault.group);
  read("seq", fault.seq);
  read("step", fault.step);
  read("nth", fault.nth);
  read("seconds", fault.duration);
  read("signal", fault.signal);
  return fault;
}

inline void bindInjector(py::module_& module) {
  module.def("install_triggers", &installTriggers);
  module.def("arm", [](const py::dict& fields, c10d::Backend* backend) {
    Fault fault = faultFrom(fields);
    fault.backend = backend;
    const py::gil_scoped_release withoutGil;
    return Injector::instance().arm(std::move(fault));
  });
  module.def("has_fired", [](uint64_t handle) { return Injector::instance().hasFired(handle); });
  module.def("expect_rank", [](int rank, int size) { Injector::instance().expect({rank, size}); });
  module.def(
      "join", [](int rank, int size) { Injector::instance().join({rank, size}); }, WithoutGil());
  module.def("start_step", [] { Injector::instance().startStep(); }, WithoutGil());
  module.def("log_unsimulated",
             [](const std::string& name) { Job::instance().logUnsimulated(name); });
}

inline void bindDumps(py::module_& module) {
  module.def("last_dump", []() -> std::optional<py::bytes> { return lastDump(); });
  module.def("release_planned_dump_stalls", [] { releaseDumps(nullptr); });
  module.def("release_all_dump_stalls", &releaseAllDumps);
  // Under the lock that torch's threads take to read the environment.
  module.def("set_environment",
             [](const char* name, const char* value) { c10::utils::set_env(name, value); });
}

template <class Backend, class Stock>
void bindExtension(py::module_& module, const char* backendName) {
  bindGroups<Backend, Stock>(module, backendName);
  bindInjector(module);
  bindDumps(module);
}

}  // namespace pgsim
