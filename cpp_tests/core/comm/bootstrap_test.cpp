#include <gtest/gtest.h>

#include "core/comm/world.h"
#include "waiting.h"

namespace pgsim::test {
namespace {

std::future<CommError> connecting(World& world, int rank, std::vector<Connection> connections) {
  return std::async(std::launch::async, [=, &world] {
    Batch batch;
    for (const Connection& connection : connections) {
      world.comm(rank).require(connection, batch);
    }
    return errorOf([&] { world.comm(rank).connect(batch); });
  });
}

bool isBlocked(const std::future<CommError>& call) {
  return call.wait_for(kSettle) == std::future_status::timeout;
}

TEST(BootstrapTest, EachDirectionOfAPairConnectsOnce) {
  World world(2);
  auto sender = connecting(world, 0, {{Connection::With::Receiver, 1}});
  EXPECT_TRUE(isBlocked(sender));
  EXPECT_EQ(connecting(world, 1, {{Connection::With::Sender, 0}}).get(), CommError::None);
  EXPECT_EQ(sender.get(), CommError::None);
  EXPECT_EQ(connecting(world, 0, {{Connection::With::Receiver, 1}}).get(), CommError::None);

  auto answer = connecting(world, 1, {{Connection::With::Receiver, 0}});
  EXPECT_TRUE(isBlocked(answer));
  world.comm(1).abort();
  EXPECT_NE(answer.get(), CommError::None);
}

TEST(BootstrapTest, ARingConnectsIfEachRankAsksForBothItsPeersTogether) {
  World world(3);
  world.onEveryRank([&](int rank) {
    EXPECT_EQ(connecting(world, rank,
                         {{Connection::With::Receiver, (rank + 1) % 3},
                          {Connection::With::Sender, (rank + 2) % 3}})
                  .get(),
              CommError::None);
  });
}

TEST(BootstrapTest, OnlyAPeerThatHasLeftAlreadyRefuses) {
  World world(3, {.rules = {.refusalTime = 10ms}});
  auto early = connecting(world, 0, {{Connection::With::Receiver, 2}});
  ASSERT_TRUE(isBlocked(early));
  std::this_thread::sleep_for(kSettle);
  world.comm(2).abort();
  EXPECT_EQ(connecting(world, 1, {{Connection::With::Receiver, 2}}).get(), CommError::Refused);
  EXPECT_TRUE(isBlocked(early));
  world.comm(0).abort();
}

TEST(BootstrapTest, EachKindConnectsWithinTheLimitAndComparesItsArguments) {
  World world(2);
  world.onEveryRank([&](int rank) {
    Signature signature{};
    EXPECT_EQ(connecting(world, rank, {{Connection::With::Everyone, 0, 0, signature}}).get(),
              CommError::None);
    signature.count = rank;
    EXPECT_EQ(connecting(world, rank, {{Connection::With::Everyone, 0, 0, signature}}).get(),
              CommError::None);
    EXPECT_EQ(connecting(world, rank, {{Connection::With::Everyone, 1, 0, signature}}).get(),
              CommError::LinkMismatch);
  });
  World limited(2, {.rules = {.connectLimit = 10ms}});
  EXPECT_EQ(connecting(limited, 0, {{Connection::With::Everyone, 0}}).get(),
            CommError::ConnectTimeout);
}

TEST(BootstrapTest, AConnectionNeedsRoomOnTheDevice) {
  World world(2);
  Device& device = world.comm(0).device();
  ASSERT_TRUE(device.charge(device.memory().freeBytes()));
  EXPECT_EQ(connecting(world, 0, {{Connection::With::Sender, 1, 100 << 20}}).get(),
            CommError::OutOfMemory);
}

}  // namespace
}  // namespace pgsim::test
