#include "core/numerics/corruption.h"

#include <algorithm>
#include <cstring>
#include <optional>

namespace pgsim {
namespace {

std::optional<int> mantissaBitsOf(DataType type) {
  switch (type) {
    case DataType::Float64:
      return 52;
    case DataType::Float32:
      return 23;
    case DataType::Float16:
      return 10;
    case DataType::BFloat16:
      return 7;
    case DataType::Float8E4M3:
      return 3;
    case DataType::Float8E5M2:
      return 2;
    default:
      return std::nullopt;
  }
}

}  // namespace

void corrupt(void* data, size_t count, DataType type, const Corruption& corruption) {
  if (count == 0) {
    return;
  }
  const size_t width = widthOf(type);
  const uint64_t magnitude = ~uint64_t{0} >> (65 - 8 * width);
  const auto at = [&](size_t index) { return static_cast<std::byte*>(data) + index * width; };
  const auto bitsAt = [&](size_t index) {
    uint64_t bits = 0;
    std::memcpy(&bits, at(index), width);
    return bits;
  };

  size_t index = corruption.salt % count;
  const std::optional<int> mantissa = mantissaBitsOf(type);
  uint64_t bits = magnitude;  // All ones is a NaN.
  if (!mantissa) {
    bits = bitsAt(index) ^ 1;
  } else if (corruption.with == Corruption::With::Bitflip) {
    // In a zero it would make a number too small to notice.
    for (size_t tried = 1; tried < count && (bitsAt(index) & magnitude) == 0; ++tried) {
      index = (index + 1) % count;
    }
    bits = bitsAt(index) ^ uint64_t { 1 } << (*mantissa - 1);
  } else if (corruption.with == Corruption::With::Inf && type != DataType::Float8E4M3) {
    bits = magnitude >> *mantissa << *mantissa;
  }
  std::memcpy(at(index), &bits, width);
}

void fillWithGarbage(void* data, size_t bytes) {
  std::fill_n(static_cast<std::byte*>(data), bytes, std::byte{0x3c});
}

}  // namespace pgsim
