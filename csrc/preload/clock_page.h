// What the processes of a job share with its conductor. Simulated time is real time plus `offset`.
#pragma once

#include <atomic>
#include <csignal>
#include <cstdint>

namespace pgsim {

using Nanoseconds = int64_t;
constexpr Nanoseconds kMillisecond = 1'000'000;
constexpr Nanoseconds kSecond = 1000 * kMillisecond;

// The conductor sends it to a thread whose deadline a leap has brought forward, once that is due.
inline int nudgeSignal() { return SIGRTMAX - 1; }
// The name of the thread in each rank that answers a nudge by logging the rank's stacks.
constexpr char kStacksThread[] = "pgsim_stacks";

// One thread's timed wait. Its times are on the simulated monotonic clock.
struct alignas(64) WaitSlot {
  std::atomic<int32_t> thread;  // Zero if the slot is free.
  std::atomic<int32_t> process;
  std::atomic<Nanoseconds> deadline;  // Zero between waits. It publishes the fields below.
  std::atomic<Nanoseconds> start;
  std::atomic<Nanoseconds> offset;  // The one by which the kernel's timer was set, or -1 if held.
  // One of a run of short waits, which may end late so that the clock can take long leaps.
  std::atomic<bool> isPoll;
  // Whether the thread's last wait ran out too, so that this one is routine.
  std::atomic<bool> repeats;
};

struct ClockPage {
  static constexpr int kSlotCount = 1 << 15;

  alignas(64) std::atomic<Nanoseconds> offset;
  // Leaves it to the conductor to end polls, or those of many ranks would never all be asleep.
  std::atomic<bool> holdsPolls;
  alignas(64) std::atomic<uint32_t> exactWaitsEnded;
  std::atomic<int32_t> slotsEverUsed;
  WaitSlot slots[kSlotCount];
};

}  // namespace pgsim
