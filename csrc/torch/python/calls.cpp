// Tells when Python enters and leaves functions of given names. A profile function written in
// Python would slow every call down, and be removed by the first exception that a fault raises.
#include "torch/python/bindings.h"

namespace pgsim {
namespace {

// `watch` is a tuple of a set of names and a function, which gets the frame and whether it is being
// entered.
int onProfileEvent(PyObject* watch, PyFrameObject* frame, int event, PyObject*) {
  if (event != PyTrace_CALL && event != PyTrace_RETURN) {
    return 0;
  }
  PyCodeObject* code = PyFrame_GetCode(frame);
  const int watched = PySet_Contains(PyTuple_GET_ITEM(watch, 0), code->co_name);
  Py_DECREF(code);
  if (watched != 1) {
    return watched;
  }
  PyObject* result = PyObject_CallFunctionObjArgs(
      PyTuple_GET_ITEM(watch, 1), frame, event == PyTrace_CALL ? Py_True : Py_False, nullptr);
  Py_XDECREF(result);
  return result == nullptr ? -1 : 0;
}

// On the calling thread.
void watchCalls(const py::set& names, const py::function& listener) {
  PyEval_SetProfile(onProfileEvent, py::make_tuple(names, listener).ptr());
}

void bindCalls(py::module_& module) { module.def("watch_calls", &watchCalls); }

const Bindings kCallsBindings(bindCalls);

}  // namespace
}  // namespace pgsim
