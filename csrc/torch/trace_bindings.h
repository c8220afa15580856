// The Python face of the trace. pgsim/rank/recorder.py is its user.
#pragma once

#include <pybind11/pybind11.h>
#include <torch/csrc/autograd/python_variable.h>

#include "core/host.h"
#include "core/inspect.h"
#include "core/trace.h"
#include "torch/triggers.h"
#include "torch/vendor.h"

namespace pgsim {

// Null unless the values can be read now, with no wait and no side effect.
inline const at::Tensor* readableTensor(pybind11::handle object, bool devicesAreReadable) {
  if (!THPVariable_Check(object.ptr())) {
    return nullptr;
  }
  const at::Tensor& tensor = THPVariable_Unpack(object.ptr());
  const bool isInMemory = !tensor.key_set().has(c10::DispatchKey::Python) && tensor.has_storage() &&
                          tensor.layout() == c10::kStrided && !tensor.is_nested() &&
                          tensor.is_non_overlapping_and_dense() &&
                          tensor.storage().nbytes() >= tensor.nbytes();
  const bool isNear =
      tensor.is_cpu() || (devicesAreReadable && tensor.device().type() == vendor::kDeviceType);
  return isInMemory && isNear ? &tensor : nullptr;
}

inline void noteStep(const pybind11::list& parameters, bool devicesAreReadable) {
  static Job::Counter& progress = Job::instance().counter("progress");
  ++progress;
  if (!Trace::instance().isOpen()) {
    return;
  }
  uint64_t elements = 0;
  uint64_t fingerprint = 0;
  for (const pybind11::handle parameter : parameters) {
    const at::Tensor* tensor = readableTensor(parameter, devicesAreReadable);
    if (tensor == nullptr) {
      Trace::instance().noteStep(0);
      return;
    }
    elements += tensor->numel();
    fingerprint += fingerprintOf(tensor->const_data_ptr(), tensor->nbytes());
  }
  Trace::instance().noteStep(elements).addFingerprint(fingerprint);
}

inline void bindTrace(pybind11::module_& module) {
  module.def("open_trace", [](const std::string& path) { Trace::instance().open(path); });
  module.def("restart_steps", [] { Trace::instance().restartSteps(); });
  module.def("note_step", &noteStep);
  module.def("trace_collectives", [](pybind11::handle place) {
    traceCollectives([place = place.inc_ref().ptr()](std::string_view op, std::string_view type,
                                                     const std::string& group, bool onHost) {
      std::pair<uint16_t, uint16_t> numbers{};
      if (Py_IsInitialized()) {
        const pybind11::gil_scoped_acquire gil;
        PyObject* result = PyObject_CallFunction(place, "s#s#s#i", op.data(), Py_ssize_t(op.size()),
                                                 type.data(), Py_ssize_t(type.size()), group.data(),
                                                 Py_ssize_t(group.size()), int{onHost});
        const bool parsed =
            result != nullptr && PyArg_ParseTuple(result, "HH", &numbers.first, &numbers.second);
        Py_XDECREF(result);
        if (!parsed) {
          throw pybind11::error_already_set();
        }
      }
      return numbers;
    });
  });
  pybind11::class_<TracedCall>(module, "HostCall")
      .def(pybind11::init([](uint16_t group, uint16_t site) {
        const TracedCall call = Trace::instance().begin({.group = group, .site = site});
        call.addPart();
        call.start();
        call.enter();
        return call;
      }))
      .def("end", &TracedCall::endPart);
}

}  // namespace pgsim
