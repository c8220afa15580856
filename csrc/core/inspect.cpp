#include "core/inspect.h"

#include <cstring>

namespace pgsim {
namespace {

template <class Bits>
Bits bitsAt(const void* data, size_t index) {
  Bits bits;
  std::memcpy(&bits, static_cast<const std::byte*>(data) + index * sizeof bits, sizeof bits);
  return bits;
}

// One more than a full exponent carries into the sign, which leaves the loop with no branch.
template <class Bits>
bool hasFullExponent(const void* data, size_t count, Bits exponent) {
  const Bits lowest = exponent & -exponent;
  Bits carries = 0;
  for (size_t i = 0; i < count; ++i) {
    carries |= (bitsAt<Bits>(data, i) & exponent) + lowest;
  }
  return carries >> (8 * sizeof(Bits) - 1);
}

}  // namespace

uint64_t fingerprintOf(const void* data, size_t bytes) {
  uint64_t sum = 0;
  const size_t words = bytes / sizeof sum;
  for (size_t i = 0; i < words; ++i) {
    sum += bitsAt<uint64_t>(data, i);
  }
  for (size_t i = words * sizeof sum; i < bytes; ++i) {
    sum += uint64_t{bitsAt<uint8_t>(data, i)} << 8 * (i % sizeof sum);
  }
  return sum;
}

bool holdsNonFinite(const void* data, size_t count, DataType type) {
  switch (type) {
    case DataType::Float16:
      return hasFullExponent<uint16_t>(data, count, 0x7C00);
    case DataType::BFloat16:
      return hasFullExponent<uint16_t>(data, count, 0x7F80);
    case DataType::Float32:
      return hasFullExponent<uint32_t>(data, count, 0x7F800000);
    case DataType::Float64:
      return hasFullExponent<uint64_t>(data, count, 0x7FF0000000000000);
    default:
      return false;
  }
}

}  // namespace pgsim
