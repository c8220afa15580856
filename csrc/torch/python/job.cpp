// The Python face of the job's counters and log.
#include "core/record/job.h"

#include "core/record/outage.h"
#include "torch/python/bindings.h"

namespace pgsim {
namespace {

void bindJob(py::module_& module) {
  module.def("count", [](const std::string& name) { return ++Job::instance().counterNamed(name); });
  module.def("counter",
             [](const std::string& name) { return Job::instance().counterNamed(name).load(); });
  module.def("set_counter", [](const std::string& name, int64_t value) {
    Job::instance().counterNamed(name) = value;
  });
  module.def("limit_leaps", [](Duration longest) {
    Counter& limit = Job::instance().counter(counters::kLongestLeap);
    limit = limit == 0 ? longest.count() : std::min<int64_t>(limit, longest.count());
  });
  module.def("log_unsimulated",
             [](const std::string& name) { Job::instance().logUnsimulated(name); });
  module.def("log_error",
             [](const std::string& message) { Job::instance().log(events::kError, message); });
  module.def("start_outage", [](const std::string& name, Timeout duration) {
    Outage(Job::instance().counterNamed("down_until/" + name)).start(duration);
  });
  module.def("outage_lasts", [](const std::string& name) {
    return Outage(Job::instance().counterNamed("down_until/" + name)).lasts();
  });
}

const Bindings kJobBindings(bindJob);

}  // namespace
}  // namespace pgsim
