#include "conductor/leap.h"

#include <gtest/gtest.h>

#include <random>

namespace pgsim::conductor {
namespace {

constexpr Nanoseconds kLongest = 2 * kSecond;

TEST(LeapTest, SeededLeapsPassNoTimerAndNoPollThatPredatesAnEvent) {
  std::mt19937_64 random(11);
  const auto upTo = [&](Nanoseconds most) { return static_cast<Nanoseconds>(random() % most); };
  for (int trial = 0; trial < 5000; ++trial) {
    const Nanoseconds now = 10000 * kSecond;
    const Idleness idleness{now, now - upTo(1000 * kSecond), now - upTo(kSecond), kLongest};
    std::vector<Wait> waits(random() % 5);
    for (Wait& wait : waits) {
      wait = {now - upTo(kSecond), now + 1 + upTo(3 * kSecond), static_cast<Pace>(random() % 3)};
    }
    const Nanoseconds target = leapTarget(idleness, waits);
    ASSERT_GT(target, now);
    ASSERT_LE(target - now, std::max(100 * kMillisecond, (now - idleness.lastWork) / 128));
    ASSERT_LE(target - now, kLongest);
    for (const Wait& wait : waits) {
      const bool isStretched = wait.pace == Pace::Poll && wait.start >= idleness.lastEvent;
      const Nanoseconds slack = wait.pace == Pace::Counted ? (wait.deadline - wait.start) / 32 : 0;
      ASSERT_TRUE(isStretched || target <= wait.deadline + slack);
    }
  }
}

TEST(LeapTest, APollLooksOnceMoreBeforeATimerFires) {
  const Nanoseconds now = 600 * kSecond;
  const Wait waits[] = {{now, now + kMillisecond, Pace::Poll}, {0, now + kSecond, Pace::Timer}};
  EXPECT_EQ(leapTarget({now, 0, 0, kLongest}, waits), now + kSecond - kLastLook);
}

TEST(LeapTest, UpkeepShortensNoLeapEvenAfterAnEvent) {
  const Nanoseconds now = 600 * kSecond;
  const Wait waits[] = {{now - kSecond, now + kMillisecond, Pace::Upkeep}};
  EXPECT_EQ(leapTarget({now, 0, now, kLongest}, waits), now + kLongest);
}

TEST(LeapTest, CountedWaitsThatEndAlmostTogetherShareALeap) {
  const Nanoseconds now = 600 * kSecond;
  const auto waitFrom = [&](Nanoseconds start) {
    return Wait{start, start + 100 * kMillisecond, Pace::Counted};
  };
  const Wait waits[] = {waitFrom(now - 9 * kMillisecond), waitFrom(now - 7 * kMillisecond),
                        waitFrom(now)};
  EXPECT_EQ(leapTarget({now, 0, 0, kLongest}, waits), waits[1].deadline);
}

TEST(LeapTest, TenMinutesOfPollingTakeUnderAThousandLeaps) {
  int leaps = 0;
  for (Nanoseconds now = 0; now < 600 * kSecond; ++leaps) {
    const Wait poll[] = {{now, now + 10 * kMillisecond, Pace::Poll}};
    now = leapTarget({now, 0, 0, kLongest}, poll);
  }
  EXPECT_LT(leaps, 1000);
}

}  // namespace
}  // namespace pgsim::conductor
