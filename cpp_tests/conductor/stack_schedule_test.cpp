#include "conductor/stack_schedule.h"

#include <gtest/gtest.h>

#include <vector>

namespace pgsim::conductor {
namespace {

std::vector<Nanoseconds> samplesOfStall(StackSchedule& schedule, Nanoseconds length, bool isIdle) {
  std::vector<Nanoseconds> samples;
  schedule.restart();
  for (Nanoseconds stall = 0; stall < length; stall += 100 * kMillisecond) {
    if (schedule.takeTurn(stall, isIdle, 64)) {
      samples.push_back(stall);
    }
  }
  return samples;
}

TEST(StackScheduleTest, AStallIsSampledAtGrowingIntervals) {
  StackSchedule schedule;
  EXPECT_EQ(samplesOfStall(schedule, 60 * kSecond, true),
            (std::vector{kSecond, 4 * kSecond, 16 * kSecond}));
  EXPECT_EQ(samplesOfStall(schedule, 20 * kSecond, false),
            (std::vector{3 * kSecond, 12 * kSecond}));
}

TEST(StackScheduleTest, RoutinePausesCostLittleAndHideNoLongerStall) {
  StackSchedule schedule;
  size_t samples = 0;
  for (int step = 0; step < 5000; ++step) {
    samples += samplesOfStall(schedule, 3 * kSecond, true).size();
  }
  EXPECT_LE(samples, 12u);
  EXPECT_EQ(samplesOfStall(schedule, 5 * kSecond, true).size(), 1u);
}

}  // namespace
}  // namespace pgsim::conductor
