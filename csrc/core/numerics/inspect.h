// Quick looks at a buffer's values, for the diagnosis.
#pragma once

#include "core/numerics/reduce.h"

namespace pgsim {

// Any change to one element changes it, and so does another order.
uint64_t fingerprintOf(const void* data, size_t bytes);

// Of two pieces, in that order.
inline uint64_t fingerprintOfBoth(uint64_t first, uint64_t second) {
  return first * 0x9E3779B97F4A7C15 + second;
}

// False for integers and for 8-bit floats.
bool holdsNonFinite(const void* data, size_t count, DataType type);

}  // namespace pgsim
