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

constexpr size_t kBufferedCount = Settings{}.bufferedSendBytes / sizeof(int32_t);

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

TEST(TransfersTest, AReceiveOfAnotherSizeHangs) {
  Values sent(4, 7), received(5);
  World world(2);
  world.launch(0, together({sendTo(1, sent)}))->wait();
  EXPECT_FALSE(world.launch(1, together({receiveFrom(0, received)}))->wait(kSettle));
}

}  // namespace
}  // namespace pgsim::test
