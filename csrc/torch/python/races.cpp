// The Python face of the race checker.
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/python_variable.h>

#include "core/order/checker.h"
#include "torch/python/bindings.h"
#include "torch/python/stacks.h"
#include "torch/tensors/footprint.h"

namespace pgsim {
namespace {

// Set inside a call for which the GIL is no sign of whose queries they are.
thread_local std::optional<bool> queriesAreTheJobs;

// A node's own name() may take the GIL.
const char* typeOfCurrentNode() {
  const auto held = torch::autograd::get_current_node();
  const torch::autograd::Node* node = held.get();
  return node == nullptr ? nullptr : typeid(*node).name();
}

class PythonProgram final : public Program {
 public:
  explicit PythonProgram(Stacks::Folders folders) : stacks(std::move(folders), typeOfCurrentNode) {}

  uint32_t captureStack() override { return stacks.capture(); }
  // Python's own queries keep the GIL. Operators and collectives, under which the allocators and
  // the process groups ask, release it.
  bool isPolling() override { return queriesAreTheJobs.value_or(PyGILState_Check()); }
  void report(const Race& race) override { log_.add(race); }

  Stacks stacks;

 private:
  RaceLog log_{Job::instance(), [this](uint32_t stack) { return stacks.describe(stack); }};
};

// A function that runs `function` while the result of `makeScope` lives. It adds no Python frame,
// and pybind11 does not take it for a Python override of a virtual function.
template <class MakeScope>
py::cpp_function wrapIn(MakeScope makeScope, py::object function) {
  const std::string name = py::str(function.attr("__name__"));
  return py::cpp_function(
      [=](const py::args& arguments, const py::kwargs& options) {
        const auto scope = makeScope();
        return function(*arguments, **options);
      },
      py::name(name.c_str()));
}

py::object methodWithQueries(py::object method, bool areTheJobs) {
  const auto makeScope = [areTheJobs] {
    return c10::make_scope_exit(
        [outer = std::exchange(queriesAreTheJobs, areTheJobs)] { queriesAreTheJobs = outer; });
  };
  const py::cpp_function wrapped = wrapIn(makeScope, std::move(method));
  return py::reinterpret_steal<py::object>(PyInstanceMethod_New(wrapped.ptr()));
}

void noteHostRead(py::handle object, const std::string& op) {
  if (!THPVariable_Check(object.ptr()) || !THPVariable_Unpack(object.ptr()).is_cpu()) {
    return;
  }
  const Footprint footprint = footprintOf(THPVariable_Unpack(object.ptr()));
  if (RaceChecker& checker = RaceChecker::instance(); checker.isCopying(footprint.bounds())) {
    checker.accessFromHost(lastingCopyOf(op), {footprint, Access::kRead, Access::Memory::Pinned});
  }
}

void bindRaces(py::module_& module) {
  py::class_<PythonProgram, std::unique_ptr<PythonProgram, py::nodelete>>(module, "RaceCheck")
      .def(py::init([](std::vector<std::string> own, std::vector<std::string> framework,
                       std::string standardLibrary) {
        auto* program = new PythonProgram({own, framework, standardLibrary});
        RaceChecker::instance().start(*program);
        return program;
      }))
      .def("stop_reading_stacks", [](PythonProgram& program) { program.stacks.close(); })
      .def("lending_stack",
           [](PythonProgram& program, py::object function) {
             return wrapIn([&program] { return program.stacks.lend(); }, std::move(function));
           })
      .def_static("with_queries", &methodWithQueries)
      .def_static("note_host_read", &noteHostRead);
}

const Bindings kRacesBindings(bindRaces);

}  // namespace
}  // namespace pgsim
