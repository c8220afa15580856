// Checks the host's operators against the copies of pinned memory that are under way.
#pragma once

#include <ATen/core/Tensor.h>

namespace pgsim {

// Call it after a copy between a device and `onHost` that the host has not waited for.
void watchPinned(const at::Tensor& onHost);

}  // namespace pgsim
