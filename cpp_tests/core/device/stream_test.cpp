#include "core/device/stream.h"

#include <gtest/gtest.h>

#include <future>

#include "waiting.h"

namespace pgsim::test {
namespace {

class StreamTest : public testing::Test {
 protected:
  void block() { stream.waitFor({gate, {}}); }
  void TearDown() override {
    gate->open();
    stream.synchronize();
  }

  std::shared_ptr<Latch> gate = std::make_shared<Latch>();
  Stream stream{std::make_shared<DeviceHealth>()};
};

TEST_F(StreamTest, RunsTasksInOrderAfterTheCallerHasGoneOn) {
  std::vector<int> order;
  block();
  stream.launch([&] { order.push_back(1); });
  stream.launchBrief([&] { order.push_back(2); });
  const auto end = stream.mark().latch;
  EXPECT_FALSE(end->wait(kSettle));
  EXPECT_FALSE(stream.idle());

  gate->open();
  end->wait();
  EXPECT_EQ(order, (std::vector{1, 2}));
}

TEST_F(StreamTest, EvenAnEmptyKernelTakesTimeBetweenTwoMarks) {
  block();
  std::vector marks{stream.mark()};
  for (int kernel = 0; kernel < 100; ++kernel) {
    stream.launch([] {});
    marks.push_back(stream.mark());
  }
  gate->open();
  stream.synchronize();
  for (size_t index = 1; index < marks.size(); ++index) {
    EXPECT_GE(marks[index].latch->openedAt() - marks[index - 1].latch->openedAt(), 2us);
  }
}

TEST_F(StreamTest, RunsABriefTaskOnTheCallersThreadWhenIdle) {
  std::thread::id ranOn;
  stream.launchBrief([&] { ranOn = std::this_thread::get_id(); });
  EXPECT_EQ(ranOn, std::this_thread::get_id());
}

TEST_F(StreamTest, GivesUpOnRunningNowBehindABlockedTask) {
  block();
  EXPECT_FALSE(stream.tryRunNow([] { FAIL(); }, 10ms));
}

TEST_F(StreamTest, StaysUsableAfterAnInlineTaskThrows) {
  EXPECT_THROW(stream.tryRunNow([] { throw std::runtime_error("bad"); }), std::runtime_error);
  EXPECT_TRUE(stream.idle());
}

TEST_F(StreamTest, NeverOverlapsTasksFromSeveralThreads) {
  int total = 0;
  const auto addMany = [&] {
    for (int i = 0; i < 2000; ++i) {
      i % 50 == 0 ? stream.launch([&] { ++total; }) : stream.launchBrief([&] { ++total; });
    }
  };
  {
    const std::jthread first(addMany), second(addMany), third(addMany);
  }
  stream.synchronize();
  EXPECT_EQ(total, 6000);
}

TEST_F(StreamTest, BlocksTheHostWhenTheLaunchQueueIsFull) {
  block();
  for (size_t i = 0; i < Stream::kLaunchQueueDepth; ++i) {
    stream.launch([] {});
  }
  const auto oneMore = std::async(std::launch::async, [&] { stream.launch([] {}); });
  EXPECT_EQ(oneMore.wait_for(kSettle), std::future_status::timeout);
  gate->open();
}

TEST_F(StreamTest, DropsKernelsOnceTheDeviceHasFailed) {
  bool ran = false;
  block();
  stream.launch([&] { stream.health().fail(DeviceError::Assert); });
  stream.launch([&] { ran = true; });
  gate->open();
  stream.synchronize();
  stream.launchBrief([&] { ran = true; });
  EXPECT_FALSE(ran);
}

}  // namespace
}  // namespace pgsim::test
