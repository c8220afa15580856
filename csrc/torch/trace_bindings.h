// The Python face of the trace. pgsim/rank/recorder.py is its user.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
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

// The number of their elements, and their fingerprint. Empty if any cannot be read.
inline std::optional<std::pair<uint64_t, uint64_t>> inspectTensors(const pybind11::list& tensors,
                                                                   bool devicesAreReadable) {
  uint64_t elements = 0;
  uint64_t fingerprint = 0;
  for (const pybind11::handle object : tensors) {
    const at::Tensor* tensor = readableTensor(object, devicesAreReadable);
    if (tensor == nullptr) {
      return std::nullopt;
    }
    elements += tensor->numel();
    fingerprint =
        fingerprintOfBoth(fingerprint, fingerprintOf(tensor->const_data_ptr(), tensor->nbytes()));
  }
  return std::pair(elements, fingerprint);
}

// It changes whenever autograd sees any of them written to.
inline uint64_t versionOf(const pybind11::list& tensors) {
  uint64_t sum = 0;
  for (const pybind11::handle object : tensors) {
    if (THPVariable_Check(object.ptr()) && !THPVariable_Unpack(object.ptr()).is_inference()) {
      sum += THPVariable_Unpack(object.ptr())._version();
    }
  }
  return sum;
}

inline void noteStep(const pybind11::list& parameters, bool devicesAreReadable) {
  static Job::Counter& progress = Job::instance().counter("progress");
  ++progress;
  if (!Trace::instance().isOpen()) {
    return;
  }
  if (const auto seen = inspectTensors(parameters, devicesAreReadable)) {
    Trace::instance().noteStep(seen->first).addFingerprint(seen->second);
  } else {
    Trace::instance().noteStep(0);
  }
}

inline void bindTrace(pybind11::module_& module) {
  module.def("open_trace", [](const std::string& path) { Trace::instance().open(path); });
  module.def("restart_steps", [] { Trace::instance().restartSteps(); });
  module.def("note_step", &noteStep);
  module.def("inspect_tensors", &inspectTensors);
  module.def("version_of", &versionOf);
  module.def("has_any_call_failed", &Trace::hasAnyCallFailed);
  module.def("trace_collectives", [](pybind11::handle place) {
    traceCollectives([place = place.inc_ref().ptr()](std::string_view op, std::string_view type,
                                                     const std::string& group, bool onHost,
                                                     int device) {
      std::pair<uint16_t, uint16_t> numbers{};
      if (Py_IsInitialized()) {
        const pybind11::gil_scoped_acquire gil;
        PyObject* result = PyObject_CallFunction(
            place, "s#s#s#ii", op.data(), Py_ssize_t(op.size()), type.data(),
            Py_ssize_t(type.size()), group.data(), Py_ssize_t(group.size()), int{onHost}, device);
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
      .def(pybind11::init([](uint16_t group, uint16_t site, uint32_t seq, uint64_t count) {
        const TracedCall call =
            Trace::instance().begin({.group = group, .site = site, .seq = seq, .count = count});
        call.addPart();
        call.start();
        call.enter();
        return call;
      }))
      .def("end", &TracedCall::endPart);
}

}  // namespace pgsim
