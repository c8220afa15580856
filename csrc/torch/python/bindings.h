// What the files that make up the extension share. pgsim/native/extension.py describes the result.
#pragma once

#include <pybind11/chrono.h>
#include <pybind11/functional.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

namespace pgsim {

namespace py = pybind11;
using WithoutGil = py::call_guard<py::gil_scoped_release>;

// Each file defines one as a global, and the module calls them all when it is imported. So the
// build chooses a backend's bindings by compiling its file.
struct Bindings {
  explicit Bindings(void (*bind)(py::module_& module));
};

}  // namespace pgsim
