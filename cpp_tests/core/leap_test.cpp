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
      wait = {now - upTo(kSecond), now + 1 + upTo(3 * kSecond), random() % 2 == 0};
    }
    const Nanoseconds target = leapTarget(idleness, waits);
    ASSERT_GT(target, now);
    ASSERT_LE(target - now, std::max(100 * kMillisecond, (now - idleness.lastWork) / 128));
    ASSERT_LE(target - now, kLongest);
    for (const Wait& wait : waits) {
      ASSERT_TRUE(target <= wait.deadline || (wait.isPoll && wait.start >= idleness.lastEvent));
    }
  }
}

TEST(LeapTest, APollLooksOnceMoreBeforeATimerFires) {
  const Nanoseconds now = 600 * kSecond;
  const Wait waits[] = {{now, now + kMillisecond, true}, {0, now + kSecond, false}};
  EXPECT_EQ(leapTarget({now, 0, 0, kLongest}, waits), now + kSecond - kLastLook);
}

TEST(LeapTest, TenMinutesOfPollingTakeUnderAThousandLeaps) {
  int leaps = 0;
  for (Nanoseconds now = 0; now < 600 * kSecond; ++leaps) {
    const Wait poll[] = {{now, now + 10 * kMillisecond, true}};
    now = leapTarget({now, 0, 0, kLongest}, poll);
  }
  EXPECT_LT(leaps, 1000);
}

}  // namespace
}  // namespace pgsim::conductor
