// What lies behind the private members of ProcessGroupNCCL2. The build takes known_members.cpp if
// torch's header has them under the names that it uses, and unknown_members.cpp if not.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

namespace pgsim::nccl2 {

// The group that runs the collectives: "nccl-lazy" hands them to another.
c10d::Backend& primaryOf(c10d::Backend& backend);

// The watchdog takes it at each tick, and whoever stops the watchdog takes it too.
std::mutex* watchdogLock(c10d::Backend& primary);
bool watchdogRuns(c10d::Backend& primary);

// Nothing watches this class's watchdog, so the only sign of a stuck one is a wait for it to stop.
void recordWaitsForWatchdogs();

}  // namespace pgsim::nccl2
