// Quick looks at a buffer's values, for the diagnosis.
#pragma once

#include "core/reduce.h"

namespace pgsim {

// Any change to one element changes it.
uint64_t fingerprintOf(const void* data, size_t bytes);

// False for integers and for 8-bit floats.
bool holdsNonFinite(const void* data, size_t count, DataType type);

}  // namespace pgsim
