// Faults in a collective on a real device, where there is no stand-in to act in. A hold keeps the
// collective's kernel from starting, and the subclass reports an error.
#pragma once

#include "core/comm/collective_effect.h"
#include "torch/groups/collective_call.h"

namespace pgsim {

void runOnHardware(CollectiveCall& call, c10d::Backend& backend,
                   const std::vector<CollectiveEffect>& effects);

// An abort waits for the streams, so every hold has to end with it.
void releaseHoldsSoon();

}  // namespace pgsim
