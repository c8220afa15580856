// Puts host kernels in the place of a device's own.
#pragma once

#include <torch/library.h>

#include "torch/operators/operators.h"

namespace pgsim {

// For an operator whose CPU twin does not take quite the same arguments.
using Adapter = Stack (*)(const HostKernel& kernel, Stack arguments);

Stack unchanged(const HostKernel& kernel, Stack arguments);

// The adapter that every device needs for this operator, or null. Such an operator is redirected
// even if the device has no kernel of its own for it.
Adapter sharedAdapterFor(const std::string& fullName);

// For the life of the process.
void replaceKernel(const c10::OperatorHandle& op, c10::DispatchKey key, torch::CppFunction kernel);
void redirect(const DeviceBackend& backend, const c10::OperatorHandle& op, Adapter adapter);

// The operators that have a schema.
std::vector<c10::OperatorHandle> allOperators();

}  // namespace pgsim
