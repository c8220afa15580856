#include "core/transport/segment.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

namespace pgsim::test {
namespace {

size_t addressesInUse() {
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return pages * getpagesize();
}

TEST(SegmentTest, ManyRanksTakeAddressesOnlyForTheBlocksInUse) {
  const GroupId id = SharedFile::offer();
  const size_t before = addressesInUse();
  const Segment segment(id, 256, {});
  SharedFile::withdraw(id);
  for (int rank = 0; rank < segment.size(); ++rank) {
    *segment.block(rank, 0) = std::byte{1};
  }
  EXPECT_LT(addressesInUse() - before, size_t{2} << 30) << "the whole pools take 128 GiB";
}

TEST(SegmentTest, NoTwoBlocksOverlapWhateverTheirSize) {
  const GroupId id = SharedFile::offer();
  const Segment segment(id, 5, {.bufferedSendBytes = 1'234'567});
  SharedFile::withdraw(id);
  const auto forEachEnd = [&](const auto& visit) {
    uint8_t mark = 0;
    for (int rank = 0; rank < segment.size(); ++rank) {
      for (size_t index = 0; index < segment.blocksPerRank(); ++index) {
        visit(segment.block(rank, index)[0], std::byte{++mark});
        visit(segment.block(rank, index)[segment.blockBytes() - 1], std::byte{++mark});
      }
    }
  };
  forEachEnd([](std::byte& end, std::byte mark) { end = mark; });
  forEachEnd([](std::byte& end, std::byte mark) { EXPECT_EQ(end, mark); });
}

}  // namespace
}  // namespace pgsim::test
