#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace pgsim {

enum class Overflow { ToInfinity, Saturate };

// A binary floating-point format narrower than float. Rounds to nearest, ties to even.
template <class Bits, int kExponentBits, bool kHasInfinity, Overflow kOverflow>
struct MiniFloat {
  static constexpr int kFractionBits = 8 * sizeof(Bits) - 1 - kExponentBits;
  static constexpr int kDroppedBits = 23 - kFractionBits;
  static constexpr int kBias = (1 << (kExponentBits - 1)) - 1;
  static constexpr uint32_t kSign = 1u << (8 * sizeof(Bits) - 1);
  static constexpr uint32_t kNan = kSign - 1;
  static constexpr uint32_t kSmallestNormal = 1u << kFractionBits;
  static constexpr uint32_t kLargest = (kHasInfinity ? kSign - kSmallestNormal : kNan) - 1;
  // Turns this format's exponent field into a float's.
  static constexpr uint32_t kRebias = static_cast<uint32_t>(127 - kBias) << 23;

  Bits bits;

  MiniFloat() = default;

  explicit MiniFloat(float value) {
    const uint32_t wide = std::bit_cast<uint32_t>(std::fabs(value));
    uint32_t magnitude = kNan;
    if (wide < kRebias + (1u << 23)) {
      magnitude = static_cast<uint32_t>(
          std::nearbyint(std::ldexp(std::fabs(value), kBias - 1 + kFractionBits)));
    } else if (!std::isnan(value)) {
      const uint32_t odd = (wide >> kDroppedBits) & 1;
      magnitude = (wide - kRebias + (1u << (kDroppedBits - 1)) - 1 + odd) >> kDroppedBits;
      magnitude = std::min(magnitude, kOverflow == Overflow::Saturate ? kLargest : kLargest + 1);
    }
    bits = static_cast<Bits>(magnitude | (std::signbit(value) ? kSign : 0));
  }

  explicit operator float() const {
    const uint32_t magnitude = bits & ~kSign;
    float value = std::numeric_limits<float>::quiet_NaN();
    if (magnitude < kSmallestNormal) {
      value = std::ldexp(static_cast<float>(magnitude), 1 - kBias - kFractionBits);
    } else if (magnitude <= kLargest) {
      value = std::bit_cast<float>((magnitude << kDroppedBits) + kRebias);
    } else if (kHasInfinity && magnitude == kLargest + 1) {
      value = std::numeric_limits<float>::infinity();
    }
    return (bits & kSign) != 0 ? -value : value;
  }
};

using Float16 = MiniFloat<uint16_t, 5, true, Overflow::ToInfinity>;
using BFloat16 = MiniFloat<uint16_t, 8, true, Overflow::ToInfinity>;
using Float8E4M3 = MiniFloat<uint8_t, 4, false, Overflow::Saturate>;
using Float8E5M2 = MiniFloat<uint8_t, 5, true, Overflow::Saturate>;

}  // namespace pgsim
