#include "core/numerics/inspect.h"

#include <cstring>

// These loops read every byte of every collective, so wider vectors pay. The choice between the
// clones runs before ThreadSanitizer has started, which it does not survive. Older releases of
// clang give a cloned function another name, so its callers would not link.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(__clang__)
#define PGSIM_WIDEST_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define PGSIM_WIDEST_VECTORS
#endif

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

// Each word counts with an odd weight that depends on its place. Running sums give those weights
// with no multiplication in the loop.
PGSIM_WIDEST_VECTORS uint64_t fingerprintOf(const void* data, size_t bytes) {
  constexpr size_t kLanes = 4;
  uint64_t sums[kLanes] = {};
  uint64_t sumsOfSums[kLanes] = {};
  const size_t blocks = bytes / sizeof sums;
  for (size_t block = 0; block < blocks; ++block) {
    for (size_t lane = 0; lane < kLanes; ++lane) {
      const uint64_t word = bitsAt<uint64_t>(data, block * kLanes + lane);
      sums[lane] += word ^ word >> 32;
      sumsOfSums[lane] += sums[lane];
    }
  }
  uint64_t fingerprint = 0;
  for (size_t lane = 0; lane < kLanes; ++lane) {
    fingerprint += 2 * kLanes * sumsOfSums[lane] + (2 * lane + 1) * sums[lane];
  }
  for (size_t i = blocks * sizeof sums; i < bytes; ++i) {
    fingerprint = fingerprintOfBoth(fingerprint, bitsAt<uint8_t>(data, i));
  }
  return fingerprint;
}

PGSIM_WIDEST_VECTORS bool holdsNonFinite(const void* data, size_t count, DataType type) {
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
