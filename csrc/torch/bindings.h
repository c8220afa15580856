// The Python face of the subclass and the injector. pgsim/native/extension.py describes it.
#pragma once

#include <c10/util/env.h>
#include <pybind11/chrono.h>
#include <pybind11/functional.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "core/effects.h"
#include "core/host.h"
#include "core/network.h"
#include "core/store_outage.h"
#include "torch/dumps.h"
#include "torch/fault_fields.h"
#include "torch/gloo.h"
#include "torch/hardware.h"
#include "torch/python_calls.h"
#include "torch/trace_bindings.h"
#include "torch/triggers.h"

namespace pgsim {

namespace py = pybind11;
using WithoutGil = py::call_guard<py::gil_scoped_release>;

// A Python subclass of torch's own ProcessGroup holds the GIL during each collective, which would
// turn a blocked collective into a blocked interpreter. A subclass of this one does not.
struct NativeProcessGroup : c10d::ProcessGroup {
  using ProcessGroup::ProcessGroup;
};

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

inline void bindGroups(py::module_& module) {
  py::class_<NativeProcessGroup, c10d::ProcessGroup, c10::intrusive_ptr<NativeProcessGroup>>(
      module, "NativeProcessGroup", py::release_gil_before_calling_cpp_dtor())
      .def(py::init([](const c10::intrusive_ptr<c10d::Store>& store, int rank, int size) {
        return c10::make_intrusive<NativeProcessGroup>(store, rank, size);
      }));
  py::class_<Latch, std::shared_ptr<Latch>>(module, "Stall").def("end", &Latch::open);
  withSwitches(
      py::class_<GlooSwitches>(module, "GlooSwitches", py::release_gil_before_calling_cpp_dtor()))
      .def(py::init<c10::intrusive_ptr<c10d::Backend>>());
}

inline void bindMoments(py::module_& module) {
  module.def("install_triggers", &installTriggers);
  module.def("arm", [](const py::dict& fields, c10d::Backend* backend) {
    Fault fault = faultFrom(fields);
    fault.backend = backend;
    const py::gil_scoped_release withoutGil;
    return Injector::instance().arm(std::move(fault));
  });
  module.def("has_fired", [](uint64_t handle) { return Injector::instance().hasFired(handle); });
  module.def("expect_rank", [](int rank, int size) { Injector::instance().expect({rank, size}); });
  module.def("take_rank", [](int rank, int size) { Injector::instance().takeRank({rank, size}); });
  module.def("place", [](int host, int attempt) {
    setThisHost(host);
    Injector::instance().place(host, attempt);
  });
  module.def("survey", [] { Injector::instance().survey(); });
  module.def("start_step", [] { Injector::instance().startStep(); }, WithoutGil());
  module.def("set_phase",
             [](std::string phase) { return Injector::instance().setPhase(std::move(phase)); });
  module.def("watch_calls", &watchCalls);
  module.def(
      "enter_call",
      [](const std::string& name, const std::string& function) {
        Injector::instance().enterCall(name, function);
      },
      WithoutGil());
  module.def("leave_call", [](const std::string& name) { Injector::instance().leaveCall(name); });
  module.def(
      "reach",
      [](const std::string& trigger) {
        std::vector<std::string> left;
        for (const Fault& fault : Injector::instance().reach({.trigger = triggerNamed(trigger)})) {
          fault.receipt.confirm();
          left.push_back(fault.json);
        }
        return left;
      },
      WithoutGil());
}

// Where a live tensor is: its address and its size in bytes.
using Victim = std::pair<uintptr_t, size_t>;

inline void breakDevice(const std::string& code, Timeout lostFor, std::optional<Victim> victim,
                        int otherwise) {
  Host& host = Host::instance();
  const DeviceError error = deviceErrorNamed(code);
  if (victim) {
    auto* base = reinterpret_cast<std::byte*>(victim->first);
    return host.device(host.memoryMap().find(base).value().device)
        .damage(error, {base, victim->second});
  }
  Device& device =
      host.mainDevice() ? *host.mainDevice() : host.device(otherwise % host.deviceCount());
  error == DeviceError::Lost ? Host::loseDevice(device, lostFor) : device.health().fail(error);
}

inline void bindEffects(py::module_& module) {
  Injector::instance().setEffect(FaultKind::Stall, [](const Fault& fault, const void*) {
    std::optional<py::gil_scoped_acquire> gil;
    if (fault.holdsGil) {
      gil.emplace();
    }
    stall(fault);
  });
  module.def("set_effect", [](const std::string& kind, std::function<void(std::string)> effect) {
    Injector::instance().setEffect(
        kindNamed(kind), [effect](const Fault& fault, const void*) { effect(fault.json); });
  });
  module.def("break_device", &breakDevice, WithoutGil());
  module.def("corrupt", [](const at::Tensor& tensor, const py::dict& fields) {
    const Corruption corruption = faultFrom(fields).corruption;
    const py::gil_scoped_release withoutGil;
    corruptTensor(tensor, corruption);
  });
  module.def("release_holds", &releaseHoldsSoon);
  module.def("route_gloo_over_hosts", &routeGlooOverHosts);
  module.def("prepare_store_outage", &prepareStoreOutage);
}

inline void bindJob(py::module_& module) {
  module.def("count", [](const std::string& name) { return ++Job::instance().counter(name); });
  module.def("counter",
             [](const std::string& name) { return Job::instance().counter(name).load(); });
  module.def("set_counter",
             [](const std::string& name, int64_t value) { Job::instance().counter(name) = value; });
  module.def("limit_leaps", [](Duration longest) {
    Job::Counter& limit = Job::instance().counter("longest_leap");
    limit = limit == 0 ? longest.count() : std::min<int64_t>(limit, longest.count());
  });
  module.def("log_unsimulated",
             [](const std::string& name) { Job::instance().logUnsimulated(name); });
  module.def("log_error", [](const std::string& message) {
    Job::instance().log("error", {{"message", message}});
  });
  module.def("start_outage", [](const std::string& name, Timeout duration) {
    Outage(Job::instance(), name).start(duration);
  });
  module.def("outage_lasts",
             [](const std::string& name) { return Outage(Job::instance(), name).lasts(); });
}

inline void bindDumps(py::module_& module) {
  module.def("last_dump", []() -> std::optional<py::bytes> { return lastDump(); });
  module.def("release_planned_dump_stalls", [] { releaseDumps(nullptr); });
  module.def("release_all_dump_stalls", &releaseAllDumps);
  // Under the lock that torch's threads take to read the environment.
  module.def("set_environment",
             [](const char* name, const char* value) { c10::utils::set_env(name, value); });
}

inline void bindShared(py::module_& module) {
  bindGroups(module);
  bindMoments(module);
  bindEffects(module);
  bindJob(module);
  bindDumps(module);
  bindTrace(module);
}

}  // namespace pgsim
