// The parts of NCCL's interface that torch uses seldom or not at all.
#include <gtest/gtest.h>
#include <nccl.h>

#include <array>
#include <atomic>

#include "waiting.h"

namespace pgsim::test {
namespace {

ncclResult_t stateOf(ncclComm_t comm) {
  ncclResult_t state = ncclInternalError;
  EXPECT_EQ(ncclCommGetAsyncError(comm, &state), ncclSuccess);
  return state;
}

ncclResult_t joinWithoutBlocking(ncclComm_t* comm, ncclUniqueId id, int rank) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  cudaSetDevice(rank);
  return ncclCommInitRankConfig(comm, 2, id, rank, &config);
}

class NcclTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(ncclCommInitAll(comms, 2, nullptr), ncclSuccess);
    ASSERT_EQ(ncclGetUniqueId(&id), ncclSuccess);
  }

  // One thread drives both ranks, in one group.
  void onBothRanks(const std::function<ncclResult_t(int)>& call) {
    ncclGroupStart();
    EXPECT_EQ(call(0), ncclSuccess);
    EXPECT_EQ(call(1), ncclSuccess);
    EXPECT_EQ(ncclGroupEnd(), ncclSuccess);
    for (const int rank : {0, 1}) {
      cudaSetDevice(rank);
      cudaDeviceSynchronize();
    }
  }

  ncclComm_t comms[2];
  ncclUniqueId id;
};

TEST_F(NcclTest, ScattersAndGathersUnsignedValues) {
  const std::array<uint64_t, 2> whole{UINT64_MAX, 5};
  std::array<uint64_t, 2> parts{}, gathered{};
  onBothRanks([&](int rank) {
    return ncclScatter(whole.data(), &parts[rank], 1, ncclUint64, 0, comms[rank], nullptr);
  });
  onBothRanks([&](int rank) {
    return ncclGather(&parts[rank], gathered.data(), 1, ncclUint64, 1, comms[rank], nullptr);
  });
  EXPECT_EQ(parts, whole);
  EXPECT_EQ(gathered, whole);
}

TEST_F(NcclTest, EachRankScalesItsOwnPartOfASum) {
  float values[2] = {1, 10}, factors[2] = {2, 3};
  onBothRanks([&](int rank) {
    ncclRedOp_t op;
    ncclRedOpCreatePreMulSum(&op, &factors[rank], ncclFloat,
                             rank == 0 ? ncclScalarHostImmediate : ncclScalarDevice, comms[rank]);
    ncclAllReduce(&values[rank], &values[rank], 1, ncclFloat, op, comms[rank], nullptr);
    return ncclRedOpDestroy(op, comms[rank]);
  });
  EXPECT_EQ(values[0], 32);
  EXPECT_EQ(values[1], 32);
}

TEST_F(NcclTest, BadCallsFailAtOnceAndSpoilTheirGroup) {
  float value = 0;
  EXPECT_EQ(ncclBcast(&value, 1, ncclFloat, 2, comms[0], nullptr), ncclInvalidArgument);
  EXPECT_EQ(ncclSend(&value, 1, ncclFloat, 0, comms[0], nullptr), ncclInvalidUsage);
  EXPECT_EQ(ncclGroupEnd(), ncclInvalidUsage);
  ncclGroupStart();
  EXPECT_EQ(ncclRecv(&value, 1, ncclFloat, 1, comms[0], nullptr), ncclSuccess);
  EXPECT_EQ(ncclRecv(&value, 1, ncclNumTypes, 1, comms[0], nullptr), ncclInvalidArgument);
  EXPECT_EQ(ncclGroupEnd(), ncclInvalidArgument);
  EXPECT_EQ(cudaStreamQuery(nullptr), cudaSuccess) << "the good receive was not launched either";
}

TEST_F(NcclTest, AbortFreesTheStreamAndTheHandle) {
  float value = 0, other = 0;
  onBothRanks([&](int rank) {
    return ncclBcast(rank == 0 ? &value : &other, 1, ncclFloat, 0, comms[rank], nullptr);
  });
  cudaSetDevice(0);
  ncclAllReduce(&value, &value, 1, ncclFloat, ncclSum, comms[0], nullptr);
  std::this_thread::sleep_for(kSettle);
  EXPECT_EQ(cudaStreamQuery(nullptr), cudaErrorNotReady);
  EXPECT_EQ(ncclCommAbort(comms[0]), ncclSuccess);
  EXPECT_EQ(cudaStreamSynchronize(nullptr), cudaSuccess);
  EXPECT_EQ(ncclCommAbort(comms[0]), ncclInvalidArgument);
}

TEST_F(NcclTest, NonBlockingInitIsInProgressUntilThePeerComes) {
  ncclComm_t first, second;
  EXPECT_EQ(joinWithoutBlocking(&first, id, 0), ncclInProgress);
  std::this_thread::sleep_for(kSettle);
  EXPECT_EQ(stateOf(first), ncclInProgress);
  int size = 0;
  EXPECT_EQ(ncclCommCount(first, &size), ncclInvalidArgument);

  joinWithoutBlocking(&second, id, 1);
  ASSERT_TRUE(eventually([&] { return stateOf(first) == ncclSuccess; }));
  EXPECT_EQ(ncclCommCount(first, &size), ncclSuccess);
  EXPECT_EQ(size, 2);
}

TEST_F(NcclTest, ANonBlockingFirstCallIsInProgressUntilThePeerConnects) {
  ncclComm_t pair[2];
  joinWithoutBlocking(&pair[0], id, 0);
  joinWithoutBlocking(&pair[1], id, 1);
  const auto areReady = [&] {
    return stateOf(pair[0]) == ncclSuccess && stateOf(pair[1]) == ncclSuccess;
  };
  ASSERT_TRUE(eventually(areReady));
  float sent = 5, received = 0;
  EXPECT_EQ(ncclSend(&sent, 1, ncclFloat, 1, pair[0], nullptr), ncclInProgress);
  std::this_thread::sleep_for(kSettle);
  EXPECT_EQ(stateOf(pair[0]), ncclInProgress);
  ncclRecv(&received, 1, ncclFloat, 0, pair[1], nullptr);
  ASSERT_TRUE(eventually(areReady));
  cudaDeviceSynchronize();
  EXPECT_EQ(received, 5);
}

TEST_F(NcclTest, AllToAllMeetsSendsAndReceives) {
  std::array<std::array<int, 2>, 2> inputs{{{1, 2}, {3, 4}}}, outputs{};
  onBothRanks([&](int rank) {
    for (int peer = 0; rank == 1 && peer < 2; ++peer) {
      ncclSend(&inputs[1][peer], 1, ncclInt, peer, comms[1], nullptr);
      ncclRecv(&outputs[1][peer], 1, ncclInt, peer, comms[1], nullptr);
    }
    return rank == 1 ? ncclSuccess
                     : ncclAlltoAll(&inputs[0], &outputs[0], 1, ncclInt, comms[0], nullptr);
  });
  EXPECT_EQ(outputs, (decltype(outputs){{{1, 3}, {2, 4}}}));
}

TEST_F(NcclTest, DestroyAndAbortWaitForAllOfTheDevicesWork) {
  for (const int rank : {0, 1}) {
    cudaSetDevice(rank);
    std::atomic<bool> hasRun{false};
    const auto slowly = [](void* flag) {
      std::this_thread::sleep_for(kSettle);
      *static_cast<std::atomic<bool>*>(flag) = true;
    };
    cudaLaunchHostFunc(nullptr, slowly, &hasRun);
    EXPECT_EQ((rank == 0 ? ncclCommDestroy : ncclCommAbort)(comms[rank]), ncclSuccess);
    EXPECT_TRUE(hasRun);
  }
}

TEST_F(NcclTest, AbortEndsANonBlockingInit) {
  ncclComm_t alone;
  joinWithoutBlocking(&alone, id, 0);
  EXPECT_EQ(ncclCommAbort(alone), ncclSuccess);
}

TEST_F(NcclTest, ACallThatIsNotSimulatedFailsByName) {
  EXPECT_EQ(ncclCommWindowDeregister(comms[0], nullptr), ncclInvalidUsage);
  EXPECT_NE(std::string(ncclGetLastError(nullptr)).find("ncclCommWindowDeregister"),
            std::string::npos);
}

}  // namespace
}  // namespace pgsim::test
