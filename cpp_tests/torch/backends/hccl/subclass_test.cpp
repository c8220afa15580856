// The subclass of ProcessGroupHCCL on a simulated NPU, with torch_npu's real watchdog and monitor.
// torch_npu needs an interpreter, so run_under_python.py loads these tests into one.
#include "torch/backends/hccl/subclass.h"

#include <ATen/ops/ones.h>

#include "torch/backends/backend_fixture.h"
#include "torch/devices/npu/operators.h"
#include "torch/groups/dumps.h"

namespace pgsim::test {
namespace {

// The watchdog's round takes a second.
constexpr auto kHeartbeatTimeout = 3s;

struct ExposedGroup : SimulatedProcessGroupHCCL {
  using SimulatedProcessGroupHCCL::checkForHCCLErrors;
  using SimulatedProcessGroupHCCL::SimulatedProcessGroupHCCL;
  using SimulatedProcessGroupHCCL::terminateProcess;
};

class HcclBackendTest : public BackendFixture<ExposedGroup> {
 protected:
  void SetUp() override {
    BackendFixture::SetUp();
    setenv("TORCH_HCCL_DEBUG_INFO_TEMP_FILE", (folder / "rank_").c_str(), 1);
    // The watchdog reports a failure but does not end the process.
    setenv("TORCH_HCCL_ASYNC_ERROR_HANDLING", "2", 1);
    redirectNpuOperators();
    tensors = {at::ones({3, 3}, at::kPrivateUse1)};
  }

  void startMonitoredGroup(std::chrono::milliseconds timeout) {
    setenv("TORCH_HCCL_ENABLE_MONITORING", "1", 1);
    setenv("TORCH_HCCL_DUMP_ON_TIMEOUT", "1", 1);
    setenv("TORCH_HCCL_TRACE_BUFFER_SIZE", "10", 1);
    setenv("TORCH_HCCL_HEARTBEAT_TIMEOUT_SEC", std::to_string(kHeartbeatTimeout.count()).c_str(),
           1);
    setenv("TORCH_HCCL_COORD_CHECK_MILSEC", "100", 1);
    setenv("TORCH_HCCL_WAIT_TIMEOUT_DUMP_MILSEC", "250", 1);
    startGroup(kWatchdog, timeout);
  }

  // Long enough for torch's monitor to have called terminateProcess.
  bool terminates() {
    return eventually([&] { return group->termination().has_value(); }, 3 * kHeartbeatTimeout);
  }
};

TEST_F(HcclBackendTest, BlockingWaitRaisesAnError) {
  startGroup(kBlockingWait, kNeverExpires);
  group->simulateError();
  EXPECT_TRUE(group->checkForHCCLErrors({}));
  EXPECT_HOLDS(failureOf(allReduce()), "simulate_error");
}

TEST_F(HcclBackendTest, BlockingWaitRaisesATimeout) {
  startGroup(kBlockingWait, 500ms);
  group->simulateTimeout();
  const TimePoint start = Clock::now();
  EXPECT_HOLDS(failureOf(allReduce()), "Watchdog caught collective operation timeout");
  EXPECT_GE(Clock::now() - start, 500ms);
}

TEST_F(HcclBackendTest, ALaterBarrierRaisesAnErrorInBlockingWait) {
  startGroup(kBlockingWait, kNeverExpires);
  group->simulateError();
  allReduce();
  EXPECT_HOLDS(failureOf(group->barrier()), "simulate_error");
}

TEST_F(HcclBackendTest, OtherwiseALaterBarrierOnlyHoldsTheError) {
  startGroup(kWatchdog, kNeverExpires);
  group->simulateError();
  EXPECT_EQ(failureOf(allReduce()), "no failure");
  const auto barrier = group->barrier();
  EXPECT_EQ(failureOf(barrier), "no failure");
  EXPECT_TRUE(barrier->isCompleted());
  EXPECT_TRUE(barrier->exception());
}

TEST_F(HcclBackendTest, NoHeartbeatDumpsButDoesNotTerminate) {
  startMonitoredGroup(kNeverExpires);
  auto stall = group->stallWatchdog();
  ASSERT_TRUE(eventually([] { return lastDump().has_value(); }));
  EXPECT_FALSE(terminates());
  stall->open();
  group.reset();  // The monitor dumps again and again while it lives.
  EXPECT_HOLDS(*lastDump(), "input_sizes");
  EXPECT_EQ(folder.read("rank_0"), *lastDump());
}

TEST_F(HcclBackendTest, ADumpThatFinishesAndAnAbortEndNothing) {
  startMonitoredGroup(500ms);
  group->simulateTimeout();
  allReduce();
  ASSERT_TRUE(eventually([] { return lastDump().has_value(); }));
  group->abort();
  EXPECT_TRUE(dumpExists());
  EXPECT_FALSE(terminates());
}

TEST_F(HcclBackendTest, AStuckDumpHoldsTheMonitorAndDoesNotTerminate) {
  startMonitoredGroup(500ms);
  group->simulateStuckDump();
  group->simulateTimeout();
  allReduce();
  EXPECT_FALSE(terminates());
  EXPECT_FALSE(dumpExists());

  group.reset();
  EXPECT_TRUE(dumpExists()) << "destroying the group releases the dump";
}

TEST_F(HcclBackendTest, TerminateProcessIsRecordedAndSparesTheProcess) {
  startGroup(kWatchdog, kNeverExpires);
  EXPECT_THROW(group->terminateProcess("the reason"), ProcessSpared);
  EXPECT_EQ(group->termination(), "the reason");
}

TEST_F(HcclBackendTest, ABusyGroupDoesNotDumpButAnIdleOneDoes) {
  startMonitoredGroup(kNeverExpires);
  const auto dumpsWhileBusy = [&] {
    allReduce()->wait();
    return dumpExists();
  };
  EXPECT_FALSE(eventually(dumpsWhileBusy, 3 * kHeartbeatTimeout));
  EXPECT_TRUE(eventually([&] { return dumpExists(); }));
}

TEST_F(HcclBackendTest, AResetLetsHeldWorkComplete) {
  startGroup(kWatchdog, kNeverExpires);
  group->simulateTimeout();
  const auto work = allReduce();
  EXPECT_FALSE(eventually([&] { return work->isCompleted(); }, 2s));
  group->resetTimeout();
  EXPECT_TRUE(work->isCompleted());
  EXPECT_FALSE(work->exception());
}

// A monitor that missed its stop signal would hold each of these up for ten minutes.
TEST_F(HcclBackendTest, ReplacingTheMonitorNeverLosesARace) {
  setenv("TORCH_HCCL_ENABLE_MONITORING", "1", 1);
  setenv("TORCH_HCCL_HEARTBEAT_TIMEOUT_SEC", "600", 1);
  for (int i = 0; i < 100; ++i) {
    startGroup(kWatchdog, kNeverExpires);
  }
  EXPECT_FALSE(group->termination());
}

}  // namespace
}  // namespace pgsim::test

extern "C" int pgsim_run_test(const char* name) {
  testing::InitGoogleTest();
  testing::GTEST_FLAG(filter) = name;
  return RUN_ALL_TESTS() != 0 || testing::UnitTest::GetInstance()->successful_test_count() != 1;
}
