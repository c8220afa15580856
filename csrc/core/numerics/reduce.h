// The arithmetic of collectives. It follows NCCL: every partial result is rounded to the element
// type, and a floating-point average scales each input before the sum.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace pgsim {

enum class DataType : uint8_t {
  Int8,
  Uint8,
  Int32,
  Uint32,
  Int64,
  Uint64,
  Float16,
  Float32,
  Float64,
  BFloat16,
  Float8E4M3,
  Float8E5M2,
  Int16,
  Uint16,
};

enum class ReduceOp : uint8_t { Sum, Product, Max, Min, Average, ScaledSum };

struct Reduction {
  ReduceOp op = ReduceOp::Sum;
  // The factor of ScaledSum, one element: read from the device when the collective runs, or else
  // the host's copy.
  const void* deviceFactor = nullptr;
  std::array<std::byte, 8> hostFactor{};
};

size_t widthOf(DataType type);
inline bool isFloating(DataType type) {
  return DataType::Float16 <= type && type <= DataType::Float8E5M2;
}

// Writes what one of `ranks` ranks contributes to a reduction.
void contribute(void* to, const void* from, size_t count, DataType type, const Reduction& reduction,
                int ranks);

// Combines every rank's contribution in rank order, so that results repeat bit for bit.
void combine(void* to, std::span<const std::byte* const> contributions, size_t count, DataType type,
             ReduceOp op);

}  // namespace pgsim
