// The Python face of what all process groups share.
#include <c10/util/env.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "core/base/latch.h"
#include "torch/groups/dumps.h"
#include "torch/python/bindings.h"

namespace pgsim {
namespace {

// A Python subclass of torch's own ProcessGroup holds the GIL during each collective, which would
// turn a blocked collective into a blocked interpreter. A subclass of this one does not.
struct NativeProcessGroup : c10d::ProcessGroup {
  using ProcessGroup::ProcessGroup;
};

void bindGroups(py::module_& module) {
  py::class_<NativeProcessGroup, c10d::ProcessGroup, c10::intrusive_ptr<NativeProcessGroup>>(
      module, "NativeProcessGroup", py::release_gil_before_calling_cpp_dtor())
      .def(py::init([](const c10::intrusive_ptr<c10d::Store>& store, int rank, int size) {
        return c10::make_intrusive<NativeProcessGroup>(store, rank, size);
      }));
  py::class_<Latch, std::shared_ptr<Latch>>(module, "Stall").def("end", &Latch::open);
}

void bindDumps(py::module_& module) {
  module.def("last_dump", []() -> std::optional<py::bytes> { return lastDump(); });
  module.def("release_planned_dump_stalls", [] { releaseDumps(nullptr); });
  module.def("release_all_dump_stalls", &releaseAllDumps);
  // Under the lock that torch's threads take to read the environment.
  module.def("set_environment",
             [](const char* name, const char* value) { c10::utils::set_env(name, value); });
}

const Bindings kGroupsBindings(bindGroups);
const Bindings kDumpsBindings(bindDumps);

}  // namespace
}  // namespace pgsim
