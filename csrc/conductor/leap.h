// How far the clock may leap while every thread sleeps.
#pragma once

#include <algorithm>
#include <span>

#include "core/record/clock_page.h"

namespace pgsim::conductor {

struct Wait {
  Nanoseconds start;
  Nanoseconds deadline;
  Pace pace;
};

struct Idleness {
  Nanoseconds now;
  // When the job last did real work, and when anything but a poll last happened.
  Nanoseconds lastWork;
  Nanoseconds lastEvent;
  Nanoseconds longestLeap;
};

// Pollers get a last look this long before a timer fires, so that what they wait for comes in
// order.
constexpr Nanoseconds kLastLook = kMillisecond;

// A poll hides its real deadline, so no leap is more than a small part of the idle time so far.
inline Nanoseconds allowedLeap(const Idleness& idleness) {
  const Nanoseconds idle = idleness.now - idleness.lastWork;
  return std::min(std::max({kMillisecond, std::min(idle / 2, 100 * kMillisecond), idle / 128}),
                  idleness.longestLeap);
}

// Counted waits that end within 1/32 of their length of each other share a leap. Those of ranks
// that poll alike then stay together.
inline Nanoseconds endOfCountedWaits(std::span<const Wait> waits) {
  Nanoseconds latest = INT64_MAX;
  for (const Wait& wait : waits) {
    if (wait.pace == Pace::Counted) {
      latest = std::min(latest,
                        wait.deadline + std::max<Nanoseconds>(wait.deadline - wait.start, 0) / 32);
    }
  }
  Nanoseconds end = 0;
  for (const Wait& wait : waits) {
    if (wait.pace == Pace::Counted && wait.deadline <= latest) {
      end = std::max(end, wait.deadline);
    }
  }
  return end == 0 ? INT64_MAX : end;
}

inline Nanoseconds leapTarget(const Idleness& idleness, std::span<const Wait> waits) {
  Nanoseconds target = std::min(idleness.now + allowedLeap(idleness), endOfCountedWaits(waits));
  Nanoseconds firstPoll = INT64_MAX;
  Nanoseconds firstTimer = INT64_MAX;
  for (const Wait& wait : waits) {
    if (wait.pace == Pace::Upkeep) {
      continue;
    }
    if (wait.pace == Pace::Timer) {
      firstTimer = std::min(firstTimer, wait.deadline);
    } else if (wait.start < idleness.lastEvent) {
      // A watchdog must see finished work before its timeout passes.
      target = std::min(target, wait.deadline);
    } else {
      firstPoll = std::min(firstPoll, wait.deadline);
    }
  }
  const Nanoseconds lastLook = firstTimer - kLastLook;
  return std::min(target, firstPoll < lastLook && idleness.now < lastLook ? lastLook : firstTimer);
}

}  // namespace pgsim::conductor
