#include "core/record/trace.h"

#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "core/comm/world.h"
#include "core/numerics/corruption.h"
#include "core/numerics/inspect.h"
#include "core/record/file_header.h"
#include "temporary_folder.h"
#include "waiting.h"

namespace pgsim::test {
namespace {

class TraceFile : public testing::Test {
 protected:
  TraceFile() { trace_.open(folder_ / "calls"); }

  // A copy, as a reader of the file sees it.
  const CallRecord& record(size_t index) {
    bytes_ = folder_.read("calls");
    return reinterpret_cast<const CallRecord*>(bytes_.data() + sizeof(FileHeader))[index];
  }

  Batch traced(Batch batch) {
    batch.traceAs(trace_.begin({.group = 1}));
    return batch;
  }

  TemporaryFolder folder_;
  Trace trace_;
  std::string bytes_;
};

TEST_F(TraceFile, KeepsTheFirstAndTheLatestCalls) {
  TracedCall overwritten;
  for (int64_t serial = 1; serial <= 2 * Trace::kCapacity - Trace::kKeptFirst; ++serial) {
    const TracedCall call = trace_.begin({});
    overwritten = serial == Trace::kKeptFirst + 1 ? call : overwritten;
  }
  overwritten.flag(CallRecord::kFailed);
  EXPECT_EQ(record(Trace::kKeptFirst - 1).serial, Trace::kKeptFirst);
  EXPECT_EQ(record(Trace::kKeptFirst).serial, Trace::kCapacity + 1);
  EXPECT_EQ(record(Trace::kKeptFirst).flags, 0);
  EXPECT_EQ(bytes_.size(), sizeof(FileHeader) + Trace::kCapacity * sizeof(CallRecord));
}

TEST_F(TraceFile, ARefusedCallGivesUpItsPosition) {
  trace_.refuse(trace_.begin({.group = 1}));
  trace_.begin({.group = 1, .channel = 2});
  trace_.begin({.group = 1});
  trace_.begin({.group = 1});
  EXPECT_EQ(record(1).position, 1u);
  EXPECT_EQ(record(3).position, 2u);
}

TEST_F(TraceFile, TellsARankThatSentNothingFromOneThatWaits) {
  Values values[2] = {{1}, {2}};
  World world(2);
  Batch silent = traced(allReduce(values[0]));
  silent.effects.push_back({.holdFor = std::nullopt});
  world.launch(0, std::move(silent));
  world.launch(1, traced(allReduce(values[1])));
  ASSERT_TRUE(eventually([&] { return record(0).started != 0 && record(1).entered != 0; }));
  world.comm(0).abort();
  world.stream(0).synchronize();
  EXPECT_EQ(record(0).entered, 0);
  EXPECT_TRUE(record(0).flags & CallRecord::kFailed);
  EXPECT_EQ(record(1).ended, 0);
}

TEST(Inspection, SeesEveryCorruptionOfOneElement) {
  std::mt19937_64 random(1);
  for (const DataType type :
       {DataType::Float16, DataType::BFloat16, DataType::Float32, DataType::Float64}) {
    for (int round = 0; round < 300; ++round) {
      const size_t count = 1 + random() % 70;
      std::vector<std::byte> data(count * widthOf(type));
      fillWithGarbage(data.data(), data.size());
      const uint64_t before = fingerprintOf(data.data(), data.size());
      ASSERT_FALSE(holdsNonFinite(data.data(), count, type));
      const auto with = static_cast<Corruption::With>(round % 3);
      corrupt(data.data(), count, type, {with, Corruption::In::Input, random()});
      ASSERT_NE(fingerprintOf(data.data(), data.size()), before);
      ASSERT_EQ(holdsNonFinite(data.data(), count, type), with != Corruption::With::Bitflip);
    }
  }
}

TEST(Inspection, SeesTwoElementsChangePlaces) {
  std::mt19937 random(2);
  for (int round = 0; round < 2000; ++round) {
    std::vector<float> values(2 + random() % 200);
    std::iota(values.begin(), values.end(), -3.f);
    const size_t bytes = values.size() * sizeof(float);
    const uint64_t before = fingerprintOf(values.data(), bytes);
    const size_t one = random() % values.size();
    std::swap(values[one], values[(one + 1 + random() % (values.size() - 1)) % values.size()]);
    ASSERT_NE(fingerprintOf(values.data(), bytes), before);
  }
}

}  // namespace
}  // namespace pgsim::test
