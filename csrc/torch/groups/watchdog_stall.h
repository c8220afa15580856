#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "core/base/latch.h"

namespace pgsim {

// Takes the lock that the group's watchdog needs for each heartbeat, and keeps it until `ends`
// opens or `duration` has passed. Returns once it is held, or false if the group has no watchdog.
// Stalls may overlap, and the lock is then kept until the last has ended.
bool stallWatchdog(c10d::Backend& group, std::shared_ptr<Latch> ends, Timeout duration);

}  // namespace pgsim
