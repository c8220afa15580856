#include "core/numerics/corruption.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "core/numerics/minifloat.h"

namespace pgsim::test {
namespace {

using With = Corruption::With;

template <class T>
void expectOneWrongElement(DataType type) {
  std::mt19937 random(7);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<T> before(1 + random() % 9, T(0.0f));
    before[random() % before.size()] = T(static_cast<float>(1 + random() % 100));
    std::vector<T> after = before;
    const With with = static_cast<With>(trial % 3);
    corrupt(after.data(), after.size(), type, {with, Corruption::In::Input, random()});

    std::vector<float> changed;
    for (size_t i = 0; i < before.size(); ++i) {
      if (static_cast<float>(before[i]) != static_cast<float>(after[i])) {
        changed.push_back(static_cast<float>(after[i]));
      }
    }
    ASSERT_EQ(changed.size(), 1u) << "trial " << trial;
    EXPECT_EQ(std::fpclassify(changed[0]), with == With::Nan   ? FP_NAN
                                           : with == With::Inf ? FP_INFINITE
                                                               : FP_NORMAL);
  }
}

TEST(CorruptionTest, ChangesOneElementOfEachFloatingPointType) {
  expectOneWrongElement<double>(DataType::Float64);
  expectOneWrongElement<float>(DataType::Float32);
  expectOneWrongElement<Float16>(DataType::Float16);
  expectOneWrongElement<BFloat16>(DataType::BFloat16);
  expectOneWrongElement<Float8E5M2>(DataType::Float8E5M2);
}

TEST(CorruptionTest, FlipsTheLowestBitOfAnInteger) {
  std::vector<int64_t> values{4, 4, 4};
  corrupt(values.data(), values.size(), DataType::Int64, {With::Bitflip, Corruption::In::Input, 4});
  EXPECT_EQ(values, (std::vector<int64_t>{4, 5, 4}));
}

}  // namespace
}  // namespace pgsim::test
