// What torch's CUDA kernels refuse, or do differently from their CPU twins.
#pragma once

#include "torch/operators/redirect.h"

namespace pgsim {

// The operators whose generated wrapper checks that every tensor is on the device, by full name.
// Call it before cudaKernelRules is first asked.
void setDeviceCheckedOperators(std::vector<std::string> names);
KernelRules cudaKernelRules(const c10::OperatorHandle& op);

// Null unless `op` divides tensors, which may hold integers.
Adapter divisionAdapterFor(const c10::OperatorHandle& op);

// How far a random kernel moves its generator.
uint64_t cudaOffsetsUsed(const at::Tensor& filled);

}  // namespace pgsim
