// The subclass of ProcessGroupNCCL on a simulated GPU, with torch's real watchdog and monitor.
#include "torch/backends/nccl/subclass.h"

#include <ATen/ops/ones.h>

#include "torch/backends/backend_fixture.h"
#include "torch/devices/cuda/operators.h"
#include "torch/groups/dumps.h"

namespace pgsim::test {
namespace {

constexpr auto kHeartbeatTimeout = 2s;

class NcclBackendTest : public BackendFixture<SimulatedProcessGroupNCCL> {
 protected:
  void SetUp() override {
    BackendFixture::SetUp();
    setenv("TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC", std::to_string(kHeartbeatTimeout.count()).c_str(),
           1);
    setenv("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "250", 1);
    setenv("TORCH_NCCL_COORD_CHECK_MILSEC", "100", 1);
    setenv("TORCH_FR_DUMP_TEMP_FILE", (folder / "rank_").c_str(), 1);
    // The watchdog reports a failure but does not end the process.
    setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "0", 1);
    redirectCudaOperators();
    tensors = {at::ones({3, 3}, at::kCUDA)};
  }
};

TEST_F(NcclBackendTest, BlockingWaitRaisesAnError) {
  startGroup(kBlockingWait, kNeverExpires);
  group->simulateError();
  std::shared_ptr<c10d::NCCLComm> unused;
  EXPECT_TRUE(group->checkForNCCLErrors(unused));
  EXPECT_HOLDS(failureOf(allReduce()), "simulate_error");
}

TEST_F(NcclBackendTest, BlockingWaitRaisesATimeout) {
  startGroup(kBlockingWait, 500ms);
  group->simulateTimeout();
  const TimePoint start = Clock::now();
  EXPECT_HOLDS(failureOf(allReduce()), "Watchdog caught collective operation timeout");
  EXPECT_GE(Clock::now() - start, 500ms);
}

TEST_F(NcclBackendTest, ALaterBarrierRaisesAnError) {
  startGroup(kWatchdog, kNeverExpires);
  group->simulateError();
  EXPECT_EQ(failureOf(allReduce()), "no failure");
  EXPECT_HOLDS(failureOf(group->barrier()), "simulate_error");
}

TEST_F(NcclBackendTest, NoHeartbeatDumpsAndTerminates) {
  startGroup(kWatchdog, kNeverExpires);
  const auto stall = group->stallWatchdog();
  ASSERT_TRUE(eventually([&] { return group->termination() && lastDump(); }));
  EXPECT_HOLDS(*group->termination(), "watchdog hang");
  EXPECT_HOLDS(*lastDump(), "nccl:all_reduce");
  EXPECT_EQ(folder.read("rank_0"), *lastDump());
}

TEST_F(NcclBackendTest, ADumpThatFinishesAndAnAbortEndNothing) {
  // The monitor waits one heartbeat for the abort, so a slow machine gets a longer one.
  setenv("TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC", "5", 1);
  startGroup(kWatchdog, 500ms);
  group->simulateTimeout();
  allReduce();
  ASSERT_TRUE(eventually([] { return lastDump().has_value(); }));
  group->setTimeout(kNeverExpires);
  group->abort();
  EXPECT_TRUE(dumpExists());
  EXPECT_FALSE(eventually([&] { return group->termination().has_value(); }, 7s));
}

TEST_F(NcclBackendTest, AStuckDumpLeadsToTerminateProcess) {
  startGroup(kWatchdog, 500ms);
  group->simulateStuckDump();
  group->simulateTimeout();
  allReduce();
  ASSERT_TRUE(eventually([&] { return group->termination().has_value(); }));
  EXPECT_HOLDS(*group->termination(), "collective timeout or exception");
  EXPECT_FALSE(dumpExists());

  group.reset();
  EXPECT_TRUE(dumpExists()) << "destroying the group releases the dump";
}

TEST_F(NcclBackendTest, AHealthyGroupNeitherDumpsNorTerminates) {
  startGroup(kWatchdog, kNeverExpires);
  EXPECT_FALSE(
      eventually([&] { return group->termination() || dumpExists(); }, 3 * kHeartbeatTimeout));
}

TEST_F(NcclBackendTest, TheWatchdogFindsAnErrorThatNobodyWaitsFor) {
  startGroup(kWatchdog, kNeverExpires);
  group->simulateError();
  allReduce();
  EXPECT_TRUE(eventually([&] { return group->getError() == c10d::ErrorType::COMM_ERROR; }));
}

TEST_F(NcclBackendTest, TheWatchdogFindsATimeoutOfACallThatReturnsNoWork) {
  startGroup(kWatchdog, 500ms);
  group->simulateTimeout();
  c10d::AllreduceOptions options;
  options.asyncOp = false;
  group->allreduce(tensors, options);
  EXPECT_TRUE(eventually([&] { return group->getError() == c10d::ErrorType::TIMEOUT; }));
}

TEST_F(NcclBackendTest, AResetLetsHeldWorkComplete) {
  startGroup(kWatchdog, kNeverExpires);
  group->simulateTimeout();
  const auto work = allReduce();
  EXPECT_FALSE(eventually([&] { return work->isCompleted(); }, 1s));
  group->resetTimeout();
  group->waitForPendingWorks();
  EXPECT_TRUE(work->isCompleted());
  EXPECT_EQ(group->getError(), c10d::ErrorType::SUCCESS);
}

// A monitor that missed its stop signal would hold each of these up for ten minutes.
TEST_F(NcclBackendTest, ReplacingTheMonitorNeverLosesARace) {
  setenv("TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC", "600", 1);
  for (int i = 0; i < 200; ++i) {
    startGroup(kWatchdog, kNeverExpires);
  }
  EXPECT_FALSE(group->termination());
}

}  // namespace
}  // namespace pgsim::test
