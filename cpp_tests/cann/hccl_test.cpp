#include <acl/acl.h>
#include <gtest/gtest.h>
#include <hccl/hccl.h>

#include <array>
#include <functional>
#include <thread>

namespace pgsim::test {
namespace {

using Values = std::array<int32_t, 2>;

// One rank, on a thread and a device of its own.
struct Member {
  HcclComm comm = nullptr;
  aclrtStream stream = nullptr;  // The default one.
  void* buffer = nullptr;

  HcclResult allReduce(Values values, size_t count = 2) {
    aclrtMemcpy(buffer, sizeof values, &values, sizeof values, ACL_MEMCPY_HOST_TO_DEVICE);
    return HcclAllReduce(buffer, buffer, count, HCCL_DATA_TYPE_INT32, HCCL_REDUCE_SUM, comm,
                         stream);
  }

  Values result() {
    Values values{};
    EXPECT_EQ(aclrtSynchronizeStream(stream), ACL_SUCCESS);
    aclrtMemcpy(&values, sizeof values, buffer, sizeof values, ACL_MEMCPY_DEVICE_TO_HOST);
    return values;
  }
};

void onTwoRanks(const std::function<void(int, Member&)>& body) {
  ASSERT_EQ(aclrtSetDevice(0), ACL_SUCCESS);
  HcclRootInfo root;
  ASSERT_EQ(HcclGetRootInfo(&root), HCCL_SUCCESS);
  const auto run = [&](int rank) {
    Member member;
    ASSERT_EQ(aclrtSetDevice(rank), ACL_SUCCESS);
    ASSERT_EQ(aclrtMalloc(&member.buffer, sizeof(Values), ACL_MEM_MALLOC_HUGE_FIRST), ACL_SUCCESS);
    ASSERT_EQ(HcclCommInitRootInfo(2, &root, rank, &member.comm), HCCL_SUCCESS);
    body(rank, member);
    EXPECT_EQ(HcclCommDestroy(member.comm), HCCL_SUCCESS);
    EXPECT_EQ(member.allReduce({}), HCCL_E_PARA);
  };
  const std::jthread first(run, 0), second(run, 1);
}

TEST(HcclTest, AnAllReduceGivesEveryRankTheSum) {
  onTwoRanks([](int rank, Member& member) {
    EXPECT_EQ(member.allReduce({rank + 1, 10}), HCCL_SUCCESS);
    EXPECT_EQ(member.result(), (Values{3, 20}));
  });
}

TEST(HcclTest, FirstCollectivesThatDifferAreRefusedOnBothRanks) {
  onTwoRanks([](int rank, Member& member) {
    EXPECT_EQ(member.allReduce({}, rank + 1), HCCL_E_PARA);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "EI0005", aclGetRecentErrMsg());
  });
}

TEST(HcclTest, RefusesWhatA910BDoes) {
  onTwoRanks([](int, Member& member) {
    void* const data = member.buffer;
    EXPECT_EQ(HcclAllReduce(data, data, 1, HCCL_DATA_TYPE_BFP16, HCCL_REDUCE_PROD, member.comm,
                            member.stream),
              HCCL_E_NOT_SUPPORT);
    EXPECT_EQ(HcclAlltoAll(data, 1, HCCL_DATA_TYPE_INT32, data, 1, HCCL_DATA_TYPE_INT32,
                           member.comm, member.stream),
              HCCL_E_PARA);
  });
}

TEST(HcclTest, RefusesASettingOutsideItsRange) {
  ASSERT_EQ(aclrtSetDevice(0), ACL_SUCCESS);
  const std::pair<const char*, const char*> settings[] = {{"HCCL_CONNECT_TIMEOUT", "119"},
                                                          {"HCCL_CONNECT_TIMEOUT", "7201"},
                                                          {"HCCL_CONNECT_TIMEOUT", "120.5"},
                                                          {"HCCL_EXEC_TIMEOUT", "-1"},
                                                          {"HCCL_EXEC_TIMEOUT", "soon"}};
  for (const auto& [name, value] : settings) {
    setenv(name, value, /*overwrite=*/1);
    HcclRootInfo root;
    HcclComm comm = nullptr;
    HcclGetRootInfo(&root);
    EXPECT_EQ(HcclCommInitRootInfo(1, &root, 0, &comm), HCCL_E_PARA) << value;
    EXPECT_PRED_FORMAT2(testing::IsSubstring, name, aclGetRecentErrMsg());
    unsetenv(name);
  }
}

TEST(HcclTest, ACollectiveThatAPeerLeavesOutFailsTheDeviceInTime) {
  setenv("HCCL_EXEC_TIMEOUT", "2", /*overwrite=*/1);
  onTwoRanks([](int rank, Member& member) {
    member.allReduce({1, 1});
    EXPECT_EQ(member.result(), (Values{2, 2}));
    if (rank == 0) {
      EXPECT_EQ(member.allReduce({1, 1}), HCCL_SUCCESS);
      EXPECT_NE(aclrtSynchronizeStream(member.stream), ACL_SUCCESS);
      HcclResult error = HCCL_SUCCESS;
      HcclGetCommAsyncError(member.comm, &error);
      EXPECT_EQ(error, HCCL_E_TIMEOUT);
    }
  });
}

}  // namespace
}  // namespace pgsim::test
