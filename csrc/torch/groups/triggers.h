// Connects torch's process groups, stock or subclassed, to the injector.
#pragma once

#include <functional>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace pgsim {

using LiveBackends = std::function<std::vector<c10::intrusive_ptr<c10d::Backend>>()>;

// Makes every collective a moment at which faults can fire, and gives the stall faults their
// effects. `liveBackends` lists the groups that a stall applies to when it fires outside a
// collective.
void installTriggers(LiveBackends liveBackends, bool onHardware);

// From now on each collective goes through its adapter, even with no fault armed and no trace.
void interceptEveryCollective();

// Gives the trace's numbers for a call's group and for its site. `device` is -1 if it has none.
using PlaceCall = std::function<std::pair<uint16_t, uint16_t>(
    std::string_view op, std::string_view type, const std::string& group, bool onHost, int device)>;

// From now on every collective goes into the process's trace.
void traceCollectives(PlaceCall place);

}  // namespace pgsim
