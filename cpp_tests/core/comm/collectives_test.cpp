#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "core/comm/world.h"
#include "waiting.h"

namespace pgsim::test {
namespace {

using Kind = CollectiveKind;

// The definition of each collective. Empty where the rank gets no result.
Values expectedResult(Kind kind, const std::vector<Values>& inputs, size_t count, int rank,
                      int root) {
  const bool ownShare =
      kind == Kind::ReduceScatter || kind == Kind::AllToAll || kind == Kind::Scatter;
  const auto shareOf = [&](int peer) {
    const auto first = inputs[peer].begin() + (ownShare ? rank * count : 0);
    return Values(first, first + count);
  };
  if ((kind == Kind::Reduce || kind == Kind::Gather) && rank != root) {
    return {};
  }
  if (kind == Kind::Broadcast || kind == Kind::Scatter) {
    return shareOf(root);
  }
  Values sum(count), joined;
  for (size_t peer = 0; peer < inputs.size(); ++peer) {
    const Values share = shareOf(peer);
    std::ranges::transform(sum, share, sum.begin(), std::plus{});
    joined.insert(joined.end(), share.begin(), share.end());
  }
  return kind == Kind::AllGather || kind == Kind::AllToAll || kind == Kind::Gather ? joined : sum;
}

TEST(CollectivesTest, SeededSequencesMatchTheirDefinitions) {
  std::mt19937 random(7);
  for (const int size : {1, 2, 3, 4, 5}) {
    World world(size, {.rules = {.runsAhead = size != 4}});
    for (int trial = 0; trial < 24; ++trial) {
      const auto kind = static_cast<Kind>(trial % 8);
      const size_t count = 1 + random() % std::array{8, 9000, 150000}[trial / 8];
      const int root = random() % size;
      SCOPED_TRACE(testing::Message()
                   << size << " ranks, kind " << trial % 8 << ", count " << count);

      std::vector<Values> inputs(size, Values(count * size)), outputs, expected;
      for (Values& input : inputs) {
        std::ranges::generate(input, [&, next = random()]() mutable { return next++ % 99991; });
      }
      for (int rank = 0; rank < size; ++rank) {
        expected.push_back(expectedResult(kind, inputs, count, rank, root));
        outputs.emplace_back(expected.back().size(), -1);
        world.launch(
            rank,
            {{{kind, inputs[rank].data(), outputs[rank].data(), count, DataType::Int32, {}, root}},
             {},
             {}});
      }
      world.synchronize();
      ASSERT_TRUE(outputs == expected);
    }
  }
}

TEST(CollectivesTest, AllReduceWorksInPlaceAcrossManyChunks) {
  for (const int size : {2, 4}) {
    std::vector<Values> values;
    World world(size);
    for (int rank = 0; rank < size; ++rank) {
      world.launch(rank, allReduce(values.emplace_back(400001, rank + 1)));
    }
    world.synchronize();
    EXPECT_TRUE(values == std::vector(size, Values(400001, size * (size + 1) / 2)));
  }
}

TEST(CollectivesTest, RanksThatDisagreeHangUntilAborted) {
  const std::vector<std::function<void(Collective&)>> disagreements = {
      [](Collective& other) { other.count -= 1; },
      [](Collective& other) { other.type = DataType::Float32; },
      [](Collective& other) { other.reduction.op = ReduceOp::Max; },
      [](Collective& other) { other.kind = Kind::Broadcast; },
  };
  for (const auto& disagree : disagreements) {
    Values first(4, 1), second(4, 1);
    World world(2);
    Batch other = allReduce(second);
    disagree(other.collectives[0]);
    const auto firstEnd = world.launch(0, allReduce(first));
    const auto secondEnd = world.launch(1, other);
    EXPECT_FALSE(firstEnd->wait(kSettle));

    world.comm(0).abort();
    firstEnd->wait();
    EXPECT_FALSE(secondEnd->wait(kSettle)) << "a peer's abort is silent";
    EXPECT_EQ(first, Values(4, 1));
  }
}

TEST(CollectivesTest, RanksBehindALateOneOnTheRingWaitForIt) {
  for (const Kind kind : {Kind::Broadcast, Kind::Reduce}) {
    std::vector<Values> values(4, {1});
    World world(4);
    world.launch(0, inPlace(kind, values[0]));
    world.launch(1, inPlace(kind, values[1]))->wait();
    const auto behind = world.launch(3, inPlace(kind, values[3]));
    EXPECT_FALSE(behind->wait(kSettle));
    world.launch(2, inPlace(kind, values[2]));
    behind->wait();
  }
}

TEST(CollectivesTest, WithNoRunningAheadARootWaitsForItsPeers) {
  for (const Kind kind : {Kind::Broadcast, Kind::Scatter}) {
    Values input{7, 7}, first{0}, second{0};
    World world(2, {.rules = {.runsAhead = false}});
    const auto root =
        world.launch(0, {{{kind, input.data(), first.data(), 1, DataType::Int32}}, {}, {}});
    EXPECT_FALSE(root->wait(kSettle));
    world.launch(1, inPlace(kind, second));
    world.synchronize();
    EXPECT_EQ(second[0], 7);
  }
}

TEST(CollectivesTest, ARootRunsAheadOfItsPeersOnlyAsFarAsItsBuffers) {
  Values small(4), large(kSlotCount * kSlotBytes);
  World world(2);
  world.launch(0, inPlace(Kind::Broadcast, small))->wait();
  EXPECT_FALSE(world.launch(0, inPlace(Kind::Broadcast, large))->wait(kSettle));
}

}  // namespace
}  // namespace pgsim::test
