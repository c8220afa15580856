#include <gtest/gtest.h>

#include <filesystem>

#include "core/comm/world.h"
#include "waiting.h"

namespace pgsim::test {
namespace {

size_t openDescriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

TEST(CommunicatorTest, JoiningHasNoDeadlineButEndsOnAbort) {
  World world(1);
  const auto comm = world.newCommunicator(0);
  auto joined = std::async(std::launch::async,
                           [&] { return errorOf([&] { comm->join(SharedFile::offer(), 2, 0); }); });
  EXPECT_EQ(joined.wait_for(kSettle), std::future_status::timeout);
  comm->abort();
  EXPECT_NE(joined.get(), CommError::None);
}

TEST(CommunicatorTest, RefusesAStaleIdEvenIfItsDescriptorIsReused) {
  World world(1, {.rules = {.refusalTime = kSettle}});
  const GroupId stale = SharedFile::offer();
  SharedFile::withdraw(stale);
  const GroupId fresh = SharedFile::offer();
  ASSERT_EQ(fresh.descriptor, stale.descriptor);
  EXPECT_EQ(errorOf([&] { world.newCommunicator(0)->join(stale, 2, 1); }), CommError::Refused);
}

TEST(CommunicatorTest, RefusesTwoRanksOnOneDevice) {
  World world(2);
  const GroupId id = SharedFile::offer();
  world.onEveryRank([&](int rank) {
    EXPECT_EQ(errorOf([&] { world.newCommunicator(0)->join(id, 2, rank); }),
              CommError::SharedDevice);
  });
}

TEST(CommunicatorTest, SplitsByColorInOrderOfKeyAndLeaksNoDescriptor) {
  World world(5);
  const size_t before = openDescriptors();
  world.onEveryRank([&](int rank) {
    for (int repeat = 0; repeat < 10; ++repeat) {
      if (rank == 4) {
        world.comm(rank).split(0, 0, nullptr);
        continue;
      }
      const auto child = world.newCommunicator(rank);
      world.comm(rank).split(rank % 2, -rank, child.get());
      EXPECT_EQ(child->size(), 2);
      EXPECT_EQ(child->rank(), rank < 2 ? 1 : 0);
      Values values{rank};
      child->launch(world.stream(rank), allReduce(values));
      child->lastBatch().latch->wait();
      EXPECT_EQ(values[0], rank % 2 == 0 ? 2 : 4);
    }
  });
  EXPECT_EQ(openDescriptors(), before);
}

TEST(CommunicatorTest, ShrinksPastACollectiveThatTheExcludedRankNeverJoined) {
  World world(3);
  world.onEveryRank([&](int rank) {
    if (rank == 1) {
      return;
    }
    Values stuck{0}, values{rank};
    world.launch(rank, allReduce(stuck));
    const auto child = world.newCommunicator(rank);
    world.comm(rank).dropBatches();
    world.comm(rank).shrink({1}, *child);
    child->launch(world.stream(rank), allReduce(values));
    child->lastBatch().latch->wait();
    EXPECT_EQ(child->rank(), rank / 2);
    EXPECT_EQ(values[0], 2);
  });
}

TEST(CommunicatorTest, ASplitHearsAtOnceThatANeighbourHasLeft) {
  World world(2);
  world.comm(1).abort();
  EXPECT_EQ(errorOf([&] { world.comm(0).split(0, 0, nullptr); }), CommError::Closed);
}

TEST(CommunicatorTest, EachRankResumesByItselfAfterAStopLeftThemOutOfStep) {
  Values lost{100}, first{1}, second{2}, received{0};
  World world(2);
  world.launch(0, sending(1, lost));
  world.launch(0, allReduce(lost));
  std::this_thread::sleep_for(kSettle);
  world.comm(0).resume();
  const auto end = world.launch(0, allReduce(first));
  world.launch(0, sending(1, first));
  EXPECT_FALSE(end->wait(kSettle));
  world.comm(1).resume();
  world.launch(1, allReduce(second));
  world.launch(1, receiving(0, received))->wait();
  EXPECT_EQ(received[0], 3);
}

TEST(CommunicatorTest, KeepsCallOrderAcrossStreams) {
  Values first{1}, second{2};
  World world(1);
  const auto gate = std::make_shared<Latch>();
  world.stream(0).waitFor({gate, {}});
  world.launch(0, allReduce(first));
  Stream& other = world.comm(0).device().createStream(0, /*blocking=*/false);
  world.comm(0).launch(other, allReduce(second));
  EXPECT_FALSE(other.mark().latch->wait(kSettle));
  gate->open();
}

TEST(CommunicatorTest, AHeldRankBlocksItsPeerUntilTheHoldEnds) {
  Values first{1}, second{2};
  World world(2);
  Batch held = allReduce(second);
  held.effects.push_back({.holdFor = 200ms});
  const TimePoint start = Clock::now();
  world.launch(1, held);
  world.launch(0, allReduce(first))->wait();
  EXPECT_GE(Clock::now() - start, 200ms);
  EXPECT_EQ(first[0], 3);
}

TEST(CommunicatorTest, AnInjectedErrorIsLocalAndLeavesTheWorkIncomplete) {
  Values first{1}, second{2};
  World world(2);
  Batch failing = allReduce(second);
  failing.effects.push_back({std::nullopt, CommError::Remote, "planned"});
  const auto peerEnd = world.launch(0, allReduce(first));
  const auto end = world.launch(1, failing);
  ASSERT_TRUE(eventually([&] { return world.comm(1).failure().has_value(); }));
  EXPECT_EQ(world.comm(1).failure()->code(), CommError::Remote);
  EXPECT_FALSE(end->wait(kSettle));
  EXPECT_FALSE(peerEnd->isOpen());
  EXPECT_FALSE(world.comm(0).failure());
}

}  // namespace
}  // namespace pgsim::test
