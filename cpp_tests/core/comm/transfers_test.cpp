#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "core/comm/world.h"
#include "waiting.h"

namespace pgsim::test {
namespace {

Transfer sendTo(int peer, Values& values) {
  return {Transfer::Direction::Send, peer, values.data(), values.size(), DataType::Int32};
}

Transfer receiveFrom(int peer, Values& values) {
  return {Transfer::Direction::Receive, peer, values.data(), values.size(), DataType::Int32};
}

Batch together(std::vector<Transfer> transfers) { return {{}, std::move(transfers), {}}; }

constexpr size_t kBufferedCount = Rules{}.bufferedSendBytes / sizeof(int32_t);

TEST(TransfersTest, ASendIsBufferedUpToTheLimitAndBlocksPastIt) {
  for (const size_t count : {kBufferedCount, kBufferedCount + 1}) {
    Values sent(count, 7), received(count);
    World world(2);
    const auto sendEnd = world.launch(0, together({sendTo(1, sent)}));
    EXPECT_EQ(count == kBufferedCount ? sendEnd->wait(60s) : sendEnd->wait(kSettle),
              count == kBufferedCount);
    world.launch(1, together({receiveFrom(0, received)}));
    world.synchronize();
    EXPECT_TRUE(received == sent);
  }
}

TEST(TransfersTest, SeededGroupedExchangesArriveWholeAndInOrder) {
  constexpr int kSize = 4;
  std::mt19937 random(11);
  World world(kSize);
  for (int trial = 0; trial < 6; ++trial) {
    std::deque<Values> sent, received;
    std::vector<Batch> batches(kSize);
    for (int message = 0; message < 60; ++message) {
      const int from = random() % kSize, to = random() % kSize;
      Values& values = sent.emplace_back(message % 20 == 0 ? 700000 : random() % 20000);
      std::iota(values.begin(), values.end(), random() % 1000);
      batches[from].transfers.push_back(sendTo(to, values));
      batches[to].transfers.push_back(receiveFrom(from, received.emplace_back(values.size())));
    }
    for (int rank = 0; rank < kSize; ++rank) {
      world.launch(rank, batches[rank]);
    }
    world.synchronize();
    ASSERT_TRUE(received == sent) << "trial " << trial;
  }
}

TEST(TransfersTest, APairHoldsEightMessagesAndEmptyOnesCount) {
  Values one{1}, none;
  World world(2);
  for (size_t message = 0; message < kMessagesInFlight; ++message) {
    world.launch(0, sending(1, message % 2 == 0 ? one : none))->wait();
  }
  const auto ninth = world.launch(0, sending(1, one));
  EXPECT_FALSE(ninth->wait(kSettle));
  Values received{0};
  world.launch(1, receiving(0, received));
  ninth->wait();
}

TEST(TransfersTest, AnEmptyMessageThatOneEndLeavesOutPutsThePairOutOfStep) {
  for (const bool countsEmptyMessages : {true, false}) {
    for (const int leavesOut : {0, 1}) {
      Values sent{1}, received{0}, none;
      World world(2, {.rules = {.countsEmptyMessages = countsEmptyMessages}});
      world.launch(1 - leavesOut, leavesOut == 1 ? sending(1, none) : receiving(0, none))->wait();
      world.launch(0, sending(1, sent));
      const auto end = world.launch(1, receiving(0, received));
      EXPECT_EQ(end->wait(countsEmptyMessages ? Timeout(kSettle) : std::nullopt),
                !countsEmptyMessages);
    }
  }
}

TEST(TransfersTest, CopiesMoveBytesWhateverTheirType) {
  Values sent{0x01010101}, received{0}, broadcast{0};
  World world(2);
  world.launch(0, sending(1, sent));
  world.launch(0, inPlace(CollectiveKind::Broadcast, sent));
  world.launch(1,
               together({{Transfer::Direction::Receive, 0, received.data(), 4, DataType::Uint8}}));
  world.launch(
      1, {{{CollectiveKind::Broadcast, nullptr, broadcast.data(), 4, DataType::Uint8}}, {}, {}});
  world.synchronize();
  EXPECT_TRUE(received == sent && broadcast == sent);
}

TEST(TransfersTest, AReceiveOfAnotherSizeHangs) {
  Values sent(4, 7), received(5);
  World world(2);
  world.launch(0, together({sendTo(1, sent)}))->wait();
  EXPECT_FALSE(world.launch(1, together({receiveFrom(0, received)}))->wait(kSettle));
}

}  // namespace
}  // namespace pgsim::test
