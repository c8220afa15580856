// Few CPUs have fast kernels for products of 16-bit floats. A GPU sums them in float32 and rounds
// the result, so doing the same here is both quick and faithful.
#pragma once

#include "torch/operators/host_call.h"

namespace pgsim {

// Runs the CPU kernel like that. False, with nothing done, for any other operator or type.
bool runWidened(const c10::OperatorHandle& op, Stack& stack);

}  // namespace pgsim
