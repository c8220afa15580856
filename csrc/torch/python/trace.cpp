// The Python face of the trace, for the rank's recorder.
#include "core/record/trace.h"

#include <torch/csrc/autograd/python_variable.h>

#include "core/numerics/inspect.h"
#include "core/record/job.h"
#include "torch/groups/accelerator.h"
#include "torch/groups/triggers.h"
#include "torch/python/bindings.h"

namespace pgsim {
namespace {

// Null unless the values can be read now, with no wait and no side effect.
const at::Tensor* readableTensor(py::handle object, bool devicesAreReadable) {
  if (!THPVariable_Check(object.ptr())) {
    return nullptr;
  }
  const at::Tensor& tensor = THPVariable_Unpack(object.ptr());
  const bool isInMemory = !tensor.key_set().has(c10::DispatchKey::Python) && tensor.has_storage() &&
                          tensor.layout() == c10::kStrided && !tensor.is_nested() &&
                          tensor.is_non_overlapping_and_dense() &&
                          tensor.storage().nbytes() >= tensor.nbytes();
  const bool isNear =
      tensor.is_cpu() || (devicesAreReadable && tensor.device().type() == accelerator::kDeviceType);
  return isInMemory && isNear ? &tensor : nullptr;
}

// The number of their elements, and their fingerprint. Empty if any cannot be read.
std::optional<std::pair<uint64_t, uint64_t>> inspectTensors(const py::list& tensors,
                                                            bool devicesAreReadable) {
  uint64_t elements = 0;
  uint64_t fingerprint = 0;
  for (const py::handle object : tensors) {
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
uint64_t versionOf(const py::list& tensors) {
  uint64_t sum = 0;
  for (const py::handle object : tensors) {
    if (THPVariable_Check(object.ptr()) && !THPVariable_Unpack(object.ptr()).is_inference()) {
      sum += THPVariable_Unpack(object.ptr())._version();
    }
  }
  return sum;
}

void noteStep(const py::list& parameters, bool devicesAreReadable) {
  Job::instance().noteProgress();
  if (!Trace::instance().isOpen()) {
    return;
  }
  if (const auto seen = inspectTensors(parameters, devicesAreReadable)) {
    Trace::instance().noteStep(seen->first).addFingerprint(seen->second);
  } else {
    Trace::instance().noteStep(0);
  }
}

void bindTrace(py::module_& module) {
  module.def("open_trace", [](const std::string& path) { Trace::instance().open(path); });
  module.def("restart_steps", [] { Trace::instance().restartSteps(); });
  module.def("note_step", &noteStep);
  module.def("inspect_tensors", &inspectTensors);
  module.def("version_of", &versionOf);
  module.def("has_any_call_failed", &Trace::hasAnyCallFailed);
  module.def("trace_collectives", [](py::handle place) {
    traceCollectives([place = place.inc_ref().ptr()](std::string_view op, std::string_view type,
                                                     const std::string& group, bool onHost,
                                                     int device) {
      std::pair<uint16_t, uint16_t> numbers{};
      if (Py_IsInitialized()) {
        const py::gil_scoped_acquire gil;
        PyObject* result = PyObject_CallFunction(
            place, "s#s#s#ii", op.data(), Py_ssize_t(op.size()), type.data(),
            Py_ssize_t(type.size()), group.data(), Py_ssize_t(group.size()), int{onHost}, device);
        const bool parsed =
            result != nullptr && PyArg_ParseTuple(result, "HH", &numbers.first, &numbers.second);
        Py_XDECREF(result);
        if (!parsed) {
          throw py::error_already_set();
        }
      }
      return numbers;
    });
  });
  py::class_<TracedCall>(module, "HostCall")
      .def(py::init([](uint16_t group, uint16_t site, uint32_t seq, uint64_t count) {
        const TracedCall call =
            Trace::instance().begin({.group = group, .site = site, .seq = seq, .count = count});
        call.addPart();
        call.start();
        call.enter();
        return call;
      }))
      .def("end", &TracedCall::endPart);
}

const Bindings kTraceBindings(bindTrace);

}  // namespace
}  // namespace pgsim
