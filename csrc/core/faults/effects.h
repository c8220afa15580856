// The effects that need neither a framework nor a collective.
#pragma once

#include "core/faults/injector.h"

namespace pgsim {

void installCoreEffects(Injector& injector);

// Blocks the thread for the fault's duration. A signal's handler does not end it.
void stall(const Fault& fault);

}  // namespace pgsim
