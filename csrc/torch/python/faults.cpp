// The Python face of the injector.
#include "core/device/host.h"
#include "core/faults/injector.h"
#include "torch/groups/accelerator.h"
#include "torch/groups/triggers.h"
#include "torch/python/bindings.h"
#include "torch/python/fault_fields.h"

namespace pgsim {
namespace {

void bindMoments(py::module_& module) {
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
  module.def("place_process", [](int process, int host) {
    Job::instance().counter(counters::kHostOfProcess, process) = host + 1;
  });
  module.def("survey", [] { Injector::instance().survey(); });
  module.def("is_capturing", [] { return accelerator::currentCapture() != nullptr; });
  module.def("at_each_replay", [](std::function<void()> action) {
    accelerator::currentCapture()->addAction(std::move(action));
  });
  module.def("start_step", [] { Injector::instance().startStep(); }, WithoutGil());
  module.def("set_phase",
             [](std::string phase) { return Injector::instance().setPhase(std::move(phase)); });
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

const Bindings kMomentsBindings(bindMoments);

}  // namespace
}  // namespace pgsim
