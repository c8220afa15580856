// What ranks learn of peers on other hosts, and the limits that HCCL puts on their waits.
#include <gtest/gtest.h>

#include "core/comm/world.h"
#include "waiting.h"

namespace pgsim::test {
namespace {

// Several rounds of looking at the network.
constexpr auto kNetworkSettle = 500ms;

std::optional<CommError> errorOn(World& world, int rank) {
  const auto failure = world.comm(rank).failure();
  return failure ? std::optional(failure->code()) : std::nullopt;
}

constexpr Rules kRdma{.retries = 200ms};
constexpr Rules kTcp{.network = Network::Tcp, .retries = 200ms};

TEST(NetworkTest, OnRdmaOnlyANeighbourThatStartsAfterAPeersEndHearsOfIt) {
  std::vector<Values> values(4, {1});
  World world(4, {.hosts = {0, 0, 0, 1}, .rules = kRdma});
  world.launch(0, allReduce(values[0]));
  std::this_thread::sleep_for(kNetworkSettle);
  world.comm(3).abort();
  const TimePoint start = Clock::now();
  world.launch(1, allReduce(values[1]));
  world.launch(2, allReduce(values[2]));
  ASSERT_TRUE(eventually([&] { return errorOn(world, 2) == CommError::Unanswered; }));
  EXPECT_GE(Clock::now() - start, 200ms);
  std::this_thread::sleep_for(kNetworkSettle);
  EXPECT_EQ(errorOn(world, 0), std::nullopt) << "it was waiting already";
  EXPECT_EQ(errorOn(world, 1), std::nullopt) << "it is no neighbour";
}

TEST(NetworkTest, OnTcpAWaitingRankHearsOfAnEndAcrossHostsButNotWithinOne) {
  Values first{1}, second{2};
  World world(3, {.hosts = {0, 1, 1}, .rules = kTcp});
  const auto end = world.launch(0, allReduce(first));
  world.launch(1, allReduce(second));
  std::this_thread::sleep_for(kSettle);
  world.comm(2).abort();
  ASSERT_TRUE(eventually([&] { return errorOn(world, 0) == CommError::Closed; }));
  EXPECT_FALSE(end->wait(kNetworkSettle));
  EXPECT_EQ(errorOn(world, 1), std::nullopt);
}

TEST(NetworkTest, AHostThatLosesPowerClosesNoSocket) {
  Values values{1};
  World world(2, {.hosts = {0, 1}, .rules = kTcp});
  Outage(world.job().counter(counters::kHostDownUntil, 1)).start(std::nullopt);
  world.comm(1).abort();
  EXPECT_FALSE(world.launch(0, receiving(1, values))->wait(kNetworkSettle));
  EXPECT_EQ(errorOn(world, 0), std::nullopt);
}

TEST(NetworkTest, ACutIsSilentForARankThatWasWaiting) {
  Values first{1}, second{2};
  World world(2, {.hosts = {0, 1}, .rules = kRdma});
  const auto waiting = world.launch(0, allReduce(first));
  std::this_thread::sleep_for(kNetworkSettle);
  Link(world.job(), 0, 1).cut(std::nullopt, std::nullopt, false);
  world.launch(1, allReduce(second));
  ASSERT_TRUE(eventually([&] { return errorOn(world, 1) == CommError::LinkDown; }));
  EXPECT_FALSE(waiting->wait(kNetworkSettle));
  EXPECT_EQ(errorOn(world, 0), std::nullopt);
}

TEST(NetworkTest, DataThatArrivedBeforeACutIsDelivered) {
  std::vector<Values> values(2, {1});
  World world(2, {.hosts = {0, 1}, .rules = kRdma});
  const auto waiting = world.launch(0, allReduce(values[0]));
  std::this_thread::sleep_for(kSettle);
  world.launch(1, allReduce(values[1]))->wait();
  Link(world.job(), 0, 1).cut(std::nullopt, std::nullopt, false);
  waiting->wait();
  EXPECT_EQ(values[0][0], 2);
}

TEST(NetworkTest, RdmaRetriesFollowTheExponent) {
  EXPECT_NEAR(std::chrono::duration<double>(*rdmaRetries(20, 7)).count(), 30.06, 0.01);
  EXPECT_EQ(rdmaRetries(0, 7), std::nullopt);
  EXPECT_EQ(rdmaRetries(32, 7), std::nullopt);
}

TEST(NetworkTest, APeerThatLeavesAfterItsPartIsNoError) {
  Values root{1}, late{2}, early{4};
  World world(3, {.hosts = {0, 1, 0}, .rules = kTcp});
  const auto end = world.launch(0, inPlace(CollectiveKind::Reduce, root));
  world.launch(1, inPlace(CollectiveKind::Reduce, early))->wait();
  world.comm(1).close();
  std::this_thread::sleep_for(kNetworkSettle);
  world.launch(2, inPlace(CollectiveKind::Reduce, late));
  end->wait();
  EXPECT_EQ(root[0], 7);
}

TEST(NetworkTest, ACutLinkFailsItsEndsAndHoldsTheRest) {
  std::vector<Values> values(3, {1});
  World world(3, {.hosts = {0, 1, 2}});
  Link(world.job(), 1, 0).cut(std::nullopt, 200ms, false);
  const TimePoint start = Clock::now();
  world.launch(0, allReduce(values[0]));
  world.launch(1, allReduce(values[1]));
  const auto bystander = world.launch(2, allReduce(values[2]));
  ASSERT_TRUE(eventually([&] { return errorOn(world, 0) && errorOn(world, 1); }));
  EXPECT_GE(Clock::now() - start, 200ms);
  EXPECT_EQ(errorOn(world, 0), CommError::LinkDown);
  EXPECT_FALSE(bystander->wait(kNetworkSettle));
  EXPECT_EQ(errorOn(world, 2), std::nullopt);
}

TEST(NetworkTest, AFlapOnlyDelays) {
  Values first{1}, second{2};
  World world(2, {.hosts = {0, 1}});
  const TimePoint start = Clock::now();
  Link(world.job(), 0, 1).cut(300ms, 10min, false);
  world.launch(1, allReduce(second));
  world.launch(0, allReduce(first))->wait();
  EXPECT_GE(Clock::now() - start, 300ms);
  EXPECT_EQ(first[0], 3);
}

TEST(NetworkTest, ATransferNeedsOnlyItsOwnLink) {
  Values sent{5}, received{0};
  World world(3, {.hosts = {0, 1, 2}});
  Link(world.job(), 0, 1).cut(std::nullopt, 1ms, false);
  world.launch(0, transfer(Transfer::Direction::Send, 2, sent));
  world.launch(2, transfer(Transfer::Direction::Receive, 0, received))->wait();
  EXPECT_EQ(received[0], 5);
  world.launch(0, receiving(1, received));
  EXPECT_TRUE(eventually([&] { return errorOn(world, 0) == CommError::LinkDown; }));
}

TEST(NetworkTest, AProcessIdDoesNotPassToAnotherProcess) {
  ProcessId process = ProcessId::self();
  EXPECT_TRUE(process.isAlive());
  ++process.startTime;
  EXPECT_FALSE(process.isAlive());
}

TEST(LimitsTest, ABatchThatRunsOutOfTimeFailsTheDevice) {
  Values values{1};
  World world(
      2, {.rules = {.batchLimit = 100ms, .describeTimeout = [] { return std::string("late"); }}});
  world.launch(0, allReduce(values))->wait();
  EXPECT_EQ(errorOn(world, 0), CommError::BatchTimeout);
  EXPECT_EQ(world.comm(0).device().health().failure().message, "late");
}

TEST(LimitsTest, AStopFreesAStuckBatchAndTheDeviceRunsAgain) {
  Values values{1};
  World world(2);
  const auto end = world.launch(0, allReduce(values));
  world.comm(0).device().health().stop();
  end->wait();
  bool ran = false;
  world.stream(0).launch([&] { ran = true; });
  world.stream(0).synchronize();
  EXPECT_TRUE(ran && world.comm(0).dropsBatches());
}

TEST(SettingsTest, MismatchesCanCompleteWithWrongValuesAndLeaveTheRanksInStep) {
  std::vector<Values> values{Values(3, 1), Values(400000, 1)}, next(2, {1});
  Values sent(100000, 1), received{0};
  World world(2, {.rules = {.mismatchCorrupts = true}});
  for (const int rank : {0, 1}) {
    world.launch(rank, allReduce(values[rank]));
    world.launch(rank, rank == 0 ? transfer(Transfer::Direction::Send, 1, sent)
                                 : transfer(Transfer::Direction::Receive, 0, received));
    world.launch(rank, allReduce(next[rank]));
  }
  world.synchronize();
  EXPECT_TRUE(values[0][0] != 2 && values[1][0] != 2 && received[0] != 1);
  EXPECT_EQ(next, std::vector<Values>(2, {2}));
}

TEST(SettingsTest, TheSendBufferDecidesWhichSendsBlock) {
  Values values(1 << 20);
  for (const size_t buffer : {size_t{0}, size_t{4} << 20}) {
    World world(2, {.rules = {.bufferedSendBytes = buffer}});
    const auto end = world.launch(0, transfer(Transfer::Direction::Send, 1, values));
    EXPECT_EQ(end->wait(buffer == 0 ? Timeout(kSettle) : std::nullopt), buffer != 0);
  }
}

}  // namespace
}  // namespace pgsim::test
