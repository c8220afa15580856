#include "torch/python/bindings.h"

namespace pgsim {
namespace {

std::vector<void (*)(py::module_&)>& binders() {
  static std::vector<void (*)(py::module_&)> all;
  return all;
}

}  // namespace

Bindings::Bindings(void (*bind)(py::module_& module)) { binders().push_back(bind); }

}  // namespace pgsim

PYBIND11_MODULE(pgsim_torch, module) {
  for (const auto bind : pgsim::binders()) {
    bind(module);
  }
}
