#pragma once

namespace pgsim {

// Replaces torch_npu's kernels of ATen's operators, once.
void redirectNpuOperators();

}  // namespace pgsim
