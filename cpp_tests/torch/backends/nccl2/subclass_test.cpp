// The subclass of ProcessGroupNCCL2 on a simulated GPU, with torch's real watchdog.
#include "torch/backends/nccl2/subclass.h"

#include <ATen/ops/ones.h>

#include "torch/backends/backend_fixture.h"
#include "torch/devices/cuda/operators.h"

namespace pgsim::test {
namespace {

constexpr auto kThreeTicks = 3s;

class Nccl2BackendTest : public BackendFixture<SimulatedProcessGroupNCCL2> {
 protected:
  void SetUp() override {
    BackendFixture::SetUp();
    setenv("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "250", 1);
    setenv("TORCH_FR_DUMP_TEMP_FILE", (folder / "rank_").c_str(), 1);
    redirectCudaOperators();
    tensors = {at::ones({3, 3}, at::kCUDA)};
  }

  void connect() override { group->setBoundDeviceId(tensors[0].device()); }

  bool terminates() {
    return eventually([&] { return group->termination().has_value(); });
  }
};

TEST_F(Nccl2BackendTest, BlockingWaitRaisesAnError) {
  startGroup(kBlockingWait, kNeverExpires);
  group->simulateError();
  EXPECT_HOLDS(failureOf(allReduce()), "NCCL operation failed");
}

TEST_F(Nccl2BackendTest, BlockingWaitRaisesATimeout) {
  startGroup(kBlockingWait, 500ms);
  group->simulateTimeout();
  const TimePoint start = Clock::now();
  EXPECT_HOLDS(failureOf(allReduce()), "timed out");
  EXPECT_GE(Clock::now() - start, 500ms);
}

TEST_F(Nccl2BackendTest, TheWatchdogFindsAnErrorThatNobodyWaitsFor) {
  startGroup(kWatchdog, kNeverExpires);
  group->simulateError();
  allReduce();
  EXPECT_TRUE(terminates());
  EXPECT_EQ(group->getError(), c10d::ErrorType::COMM_ERROR);
}

TEST_F(Nccl2BackendTest, TheWatchdogFindsATimeout) {
  startGroup(kWatchdog, 500ms);
  group->simulateTimeout();
  allReduce();
  EXPECT_TRUE(terminates());
  EXPECT_EQ(group->getError(), c10d::ErrorType::TIMEOUT);
}

TEST_F(Nccl2BackendTest, NothingWatchesAStalledWatchdog) {
  setenv("TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC", "1", 1);
  startGroup(kWatchdog, 500ms);
  const auto stallEnds = group->stallWatchdog();
  group->simulateTimeout();
  allReduce();
  EXPECT_FALSE(eventually([&] { return group->termination().has_value(); }, kThreeTicks));
  stallEnds->open();
  EXPECT_TRUE(terminates());
}

TEST_F(Nccl2BackendTest, AStuckDumpDoesNotKeepTheProcessAlive) {
  startGroup(kWatchdog, 500ms);
  group->simulateStuckDump();
  group->simulateTimeout();
  allReduce();
  EXPECT_TRUE(terminates());
  EXPECT_FALSE(dumpExists());
}

TEST_F(Nccl2BackendTest, AResetLetsHeldWorkComplete) {
  startGroup(kWatchdog, kNeverExpires);
  group->simulateTimeout();
  const auto work = allReduce();
  EXPECT_FALSE(eventually([&] { return work->isCompleted(); }, 1s));
  group->resetTimeout();
  EXPECT_TRUE(eventually([&] { return work->isCompleted(); }));
  EXPECT_EQ(group->getError(), c10d::ErrorType::SUCCESS);
  EXPECT_FALSE(group->termination());
}

}  // namespace
}  // namespace pgsim::test
