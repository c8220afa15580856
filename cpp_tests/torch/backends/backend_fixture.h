// What the tests of both vendors' subclasses share.
#pragma once

#include <gtest/gtest.h>

#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include "temporary_folder.h"
#include "torch/groups/switches.h"
#include "waiting.h"

#define EXPECT_HOLDS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)

namespace pgsim::test {

constexpr auto kNeverExpires = 10min;
constexpr bool kBlockingWait = true;
constexpr bool kWatchdog = false;

template <class Group>
class BackendFixture : public testing::Test {
 protected:
  void SetUp() override {
    static int testsRun = 0;
    ASSERT_EQ(++testsRun, 1) << "each of these tests needs a process of its own: run them by ctest";
  }

  void startGroup(bool blockingWait, std::chrono::milliseconds timeout) {
    const auto options = Group::Options::create();
    options->timeout = kNeverExpires;
    group = c10::make_intrusive<Group>(c10::make_intrusive<c10d::HashStore>(), 0, 1, options,
                                       GroupSettings{.blockingWait = blockingWait});
    connect();
    allReduce()->wait();
    ASSERT_EQ(tensors[0].sum().template item<float>(), 9);
    ASSERT_EQ(group->commCacheSize(), 1u);
    group->setTimeout(timeout);
  }

  // For a class that does not connect at its first collective.
  virtual void connect() {}

  c10::intrusive_ptr<c10d::Work> allReduce() { return group->allreduce(tensors); }

  static std::string failureOf(const c10::intrusive_ptr<c10d::Work>& work) {
    try {
      work->wait();
      return "no failure";
    } catch (const std::exception& error) {
      return error.what();
    }
  }

  bool dumpExists() const { return std::filesystem::exists(folder / "rank_0"); }

  TemporaryFolder folder;
  std::vector<at::Tensor> tensors;
  c10::intrusive_ptr<Group> group;
};

}  // namespace pgsim::test
