// The types that CANN's kernels refuse.
#pragma once

#include "torch/operators/operators.h"

namespace pgsim {

KernelRules npuKernelRules(const c10::OperatorHandle& op);

}  // namespace pgsim
