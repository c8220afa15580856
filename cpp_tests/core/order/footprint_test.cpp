#include <gtest/gtest.h>

#include "core/order/views.h"

namespace pgsim::test {
namespace {

TEST(FootprintTest, ViewsMeetExactlyWhenTheyShareAByte) {
  std::mt19937 random(1);
  int meetings = 0, interleavings = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    View one = randomView(random), other = randomView(random);
    one = trial % 5 == 0 ? someOf(one, random) : one;
    other = trial % 7 == 0 ? someOf(other, random) : other;
    const bool meets = (one.bytes & other.bytes).any();
    ASSERT_EQ(one.footprint.overlap(other.footprint) == Footprint::Overlap::Yes, meets) << trial;
    ASSERT_TRUE(!one.footprint.isSameAs(other.footprint) || one.bytes == other.bytes) << trial;
    meetings += meets;
    interleavings += !meets && one.footprint.bounds().meets(other.footprint.bounds());
  }
  EXPECT_GT(meetings, 2000);
  EXPECT_GT(interleavings, 1000);
}

// One step for each row would never end.
TEST(FootprintTest, ColumnsOfAHugeMatrixAreComparedAtOnce) {
  const auto column = [](uintptr_t offset) {
    return Footprint(reinterpret_cast<void*>(kMemoryBase + offset), 4, {{int64_t{1} << 50, 8}});
  };
  EXPECT_EQ(column(0).overlap(column(4)), Footprint::Overlap::No);
  EXPECT_EQ(column(0).overlap(column(8000)), Footprint::Overlap::Yes);
}

}  // namespace
}  // namespace pgsim::test
