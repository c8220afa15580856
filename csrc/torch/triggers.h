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

}  // namespace pgsim
