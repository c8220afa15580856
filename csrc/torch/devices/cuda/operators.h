#pragma once

#include <string>
#include <vector>

namespace pgsim {

// Replaces the CUDA kernels of ATen's operators, once. Returns the operators that have no CPU
// kernel to run in their place.
std::vector<std::string> redirectCudaOperators();

}  // namespace pgsim
