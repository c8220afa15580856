#include "core/record/job.h"

#include <gtest/gtest.h>

#include <thread>

#include "child_process.h"
#include "core/device/host.h"
#include "core/faults/injector.h"
#include "core/faults/store_outage.h"
#include "core/record/invariant.h"
#include "job_folder.h"

namespace pgsim::test {
namespace {

TEST(JobTest, CountersMadeAtTheSameTimeAreShared) {
  const JobFolder folder;
  const auto count = [&] {
    Job job(folder.path());
    for (int rank = 0; rank < 200; ++rank) {
      ++job.counter(counters::kSteps, rank);
    }
  };
  {
    const std::jthread first(count), second(count);
  }
  Job job(folder.path());
  for (int rank = 0; rank < 200; ++rank) {
    EXPECT_EQ(job.counterNamed("steps/" + std::to_string(rank)), 2);
  }
}

TEST(JobTest, TheLogKeepsTextAsText) {
  const JobFolder folder;
  Job(folder.path()).log(events::kGroup, -3, "a\"b\n\\\t", "é");
  EXPECT_EQ(folder.events(),
            eventLine("group", getpid(), R"("rank":-3,"name":"a\"b\n\\\u0009","description":"é")"));
}

TEST(JobTest, ALineThatIsTooLongForItsRoomFailsTheRun) {
  const JobFolder folder;
  char room[64];
  EventLine(room, 1, 0, events::kError, std::string(64, 'x'))
      .appendTo((folder / kEventLogName).c_str());
  EXPECT_EQ(folder.events(), "");
  EXPECT_FALSE(folder.isWhole());
}

TEST(JobTest, AForkedChildJoinsAJobThatItsParentKnowsNothingOf) {
  const auto work = [](int rank) {
    Job::instance().noteProgress();
    Injector::instance().takeRank({rank, 2});
    takeStoreDown(std::nullopt);
    Host::instance().device(0).charge(100);
  };
  work(0);
  Job::instance().logUnsimulated("early");

  const JobFolder folders[2];
  for (const JobFolder& folder : folders) {
    const pid_t child = runInChild([&] {
      pgsim_join_job(folder.path().c_str());
      work(1);
    });
    work(0);
    EXPECT_EQ(folder.events(),
              eventLine("unsimulated", child, R"("name":"early")") +
                  eventLine("rank", child, R"("rank":1,"world_size":2,"launched":"")"));
    Job job(folder.path());
    EXPECT_EQ(job.counter(counters::kProgress), 1);
    EXPECT_EQ(job.counter(counters::kStoreDownUntil), INT64_MAX);
    EXPECT_GT(job.counter(counters::kPeakBytes, child, 0), 0);
    EXPECT_TRUE(folder.isWhole());
  }
}

TEST(JobTest, ProcessesShareADevicesMemoryUntilTheyEnd) {
  const JobFolder folder;
  runInChild([&] {
    pgsim_join_job(folder.path().c_str());
    DeviceMemory ours(0, 100);
    ASSERT_TRUE(ours.charge(60));
    runInChild([] {
      auto& theirs = *new DeviceMemory(0, 100);
      EXPECT_FALSE(theirs.charge(41));
      EXPECT_TRUE(theirs.charge(40));
      setThisHost(1);
      theirs.followHost();
      EXPECT_EQ(theirs.freeBytes(), 60u);
      setThisHost(0);
      theirs.followHost();
    });
    EXPECT_TRUE(ours.charge(40));
  });
}

TEST(JobDeathTest, ABrokenInvariantIsLoggedAsOurOwnError) {
  const JobFolder folder;
  const auto breakOne = [&] {
    pgsim_join_job(folder.path().c_str());
    PGSIM_ASSERT(folder.path().empty());
  };
  EXPECT_DEATH(breakOne(), "a bug in pgsim.*folder.path...empty");
  EXPECT_PRED_FORMAT2(testing::IsSubstring, R"("message":"a bug in pgsim)", folder.events());
}

}  // namespace
}  // namespace pgsim::test
