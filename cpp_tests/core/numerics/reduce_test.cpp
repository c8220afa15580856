#include "core/numerics/reduce.h"

#include <gtest/gtest.h>

#include "core/numerics/minifloat.h"

namespace pgsim::test {
namespace {

template <class T>
T reduced(DataType type, ReduceOp op, std::vector<T> values) {
  std::vector<const std::byte*> sources;
  for (T& value : values) {
    const T original = value;
    contribute(&value, &original, 1, type, {op}, static_cast<int>(values.size()));
    sources.push_back(reinterpret_cast<const std::byte*>(&value));
  }
  T result;
  combine(&result, sources, 1, type, op);
  return result;
}

template <class Format>
class MiniFloatTest : public testing::Test {};
using Formats = testing::Types<Float16, BFloat16, Float8E4M3, Float8E5M2>;
TYPED_TEST_SUITE(MiniFloatTest, Formats);

TYPED_TEST(MiniFloatTest, KeepsEveryValueAndRoundsEveryTieToEven) {
  for (uint32_t bits = 0; bits < TypeParam::kLargest; ++bits) {
    TypeParam low, high;
    low.bits = bits;
    high.bits = bits + 1;
    const float below = static_cast<float>(low), above = static_cast<float>(high);
    const float middle = below + (above - below) / 2;
    ASSERT_EQ(TypeParam(below).bits, bits);
    ASSERT_EQ(TypeParam(-below).bits, bits | TypeParam::kSign);
    ASSERT_EQ(TypeParam(middle).bits, bits + bits % 2);
    ASSERT_EQ(TypeParam(std::nextafter(middle, above)).bits, bits + 1);
  }
  EXPECT_TRUE(std::isnan(static_cast<float>(TypeParam(NAN))));
}

TEST(ReduceTest, SixteenBitsOverflowAndEightBitsSaturate) {
  EXPECT_EQ(static_cast<float>(Float16(65519.f)), 65504.f);
  EXPECT_EQ(static_cast<float>(Float16(65520.f)), INFINITY);
  EXPECT_EQ(static_cast<float>(Float8E4M3(1e6f)), 448.f);
  EXPECT_EQ(static_cast<float>(Float8E5M2(-1e6f)), -57344.f);
}

TEST(ReduceTest, EveryPartialSumIsRounded) {
  const Float16 big(60000.f);
  const auto sum =
      reduced<Float16>(DataType::Float16, ReduceOp::Sum, {big, big, Float16(-60000.f)});
  EXPECT_EQ(static_cast<float>(sum), INFINITY);
  // Scaled first, so it does not overflow.
  EXPECT_EQ(reduced<Float16>(DataType::Float16, ReduceOp::Average, {big, big}).bits, big.bits);
}

TEST(ReduceTest, IntegersWrapAndTheirAverageTruncates) {
  EXPECT_EQ(reduced<int32_t>(DataType::Int32, ReduceOp::Sum, {INT32_MAX, 1}), INT32_MIN);
  EXPECT_EQ(reduced<int8_t>(DataType::Int8, ReduceOp::Product, {16, 17}), 16);
  EXPECT_EQ(reduced<int64_t>(DataType::Int64, ReduceOp::Average, {-3, -4}), -3);
  EXPECT_EQ(reduced<int8_t>(DataType::Int8, ReduceOp::Min, {5, -5}), -5);
  EXPECT_EQ(reduced<uint8_t>(DataType::Uint8, ReduceOp::Max, {5, 250}), 250);
}

TEST(ReduceTest, ExtremesIgnoreANanButSumsDoNot) {
  EXPECT_EQ(reduced<float>(DataType::Float32, ReduceOp::Max, {NAN, 2, 1}), 2);
  EXPECT_TRUE(std::isnan(reduced<float>(DataType::Float32, ReduceOp::Sum, {NAN, 2})));
}

}  // namespace
}  // namespace pgsim::test
