#include "core/numerics/reduce.h"

#include <cstring>
#include <optional>
#include <type_traits>

#include "core/numerics/minifloat.h"

namespace pgsim {
namespace {

template <class Visitor>
auto withElementType(DataType type, Visitor visit) {
  switch (type) {
    case DataType::Int8:
      return visit(int8_t{});
    case DataType::Uint8:
      return visit(uint8_t{});
    case DataType::Int16:
      return visit(int16_t{});
    case DataType::Uint16:
      return visit(uint16_t{});
    case DataType::Int32:
      return visit(int32_t{});
    case DataType::Uint32:
      return visit(uint32_t{});
    case DataType::Int64:
      return visit(int64_t{});
    case DataType::Uint64:
      return visit(uint64_t{});
    case DataType::Float16:
      return visit(Float16{});
    case DataType::Float32:
      return visit(float{});
    case DataType::Float64:
      return visit(double{});
    case DataType::BFloat16:
      return visit(BFloat16{});
    case DataType::Float8E4M3:
      return visit(Float8E4M3{});
    case DataType::Float8E5M2:
      return visit(Float8E5M2{});
  }
  __builtin_unreachable();
}

// The type to add and multiply in. Integers wrap, as on a device.
template <class T>
auto widen(T value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::common_type_t<unsigned, std::make_unsigned_t<T>>>(value);
  } else if constexpr (std::is_class_v<T>) {
    return static_cast<float>(value);
  } else {
    return value;
  }
}

// Floating-point extremes ignore a NaN unless both sides are one.
template <bool kLarger, class T>
T extreme(T left, T right) {
  if constexpr (std::is_integral_v<T>) {
    return kLarger ? std::max(left, right) : std::min(left, right);
  } else {
    return T(kLarger ? std::fmax(widen(left), widen(right)) : std::fmin(widen(left), widen(right)));
  }
}

template <class T, class Operation>
void foldInto(T* to, std::span<const std::byte* const> sources, size_t count, Operation operation) {
  const T* left = reinterpret_cast<const T*>(sources.front());
  if (sources.size() == 1) {
    std::memcpy(to, left, count * sizeof(T));
  }
  for (const std::byte* source : sources.subspan(1)) {
    const T* right = reinterpret_cast<const T*>(source);
    for (size_t i = 0; i < count; ++i) {
      to[i] = operation(left[i], right[i]);
    }
    left = to;
  }
}

template <class T>
std::optional<T> factorOf(const Reduction& reduction, int ranks) {
  if (reduction.op == ReduceOp::ScaledSum) {
    T factor;
    std::memcpy(&factor,
                reduction.deviceFactor ? reduction.deviceFactor : reduction.hostFactor.data(),
                sizeof factor);
    return factor;
  }
  if (reduction.op == ReduceOp::Average && !std::is_integral_v<T>) {
    return T(static_cast<decltype(widen(T{}))>(1.0 / ranks));
  }
  return std::nullopt;
}

}  // namespace

size_t widthOf(DataType type) {
  return withElementType(type, [](auto element) { return sizeof element; });
}

void contribute(void* to, const void* from, size_t count, DataType type, const Reduction& reduction,
                int ranks) {
  withElementType(type, [&]<class T>(T) {
    const std::optional<T> factor = factorOf<T>(reduction, ranks);
    if (!factor) {
      std::memcpy(to, from, count * sizeof(T));
      return;
    }
    const auto scale = widen(*factor);
    for (size_t i = 0; i < count; ++i) {
      static_cast<T*>(to)[i] = T(widen(static_cast<const T*>(from)[i]) * scale);
    }
  });
}

void combine(void* to, std::span<const std::byte* const> contributions, size_t count, DataType type,
             ReduceOp op) {
  withElementType(type, [&]<class T>(T) {
    T* result = static_cast<T*>(to);
    if (op == ReduceOp::Product) {
      foldInto(result, contributions, count, [](T a, T b) { return T(widen(a) * widen(b)); });
    } else if (op == ReduceOp::Max) {
      foldInto(result, contributions, count, [](T a, T b) { return extreme<true>(a, b); });
    } else if (op == ReduceOp::Min) {
      foldInto(result, contributions, count, [](T a, T b) { return extreme<false>(a, b); });
    } else {
      foldInto(result, contributions, count, [](T a, T b) { return T(widen(a) + widen(b)); });
    }
    if constexpr (std::is_integral_v<T>) {
      using Wide = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
      for (size_t i = 0; op == ReduceOp::Average && i < count; ++i) {
        result[i] = static_cast<T>(result[i] / static_cast<Wide>(contributions.size()));
      }
    }
  });
}

}  // namespace pgsim
