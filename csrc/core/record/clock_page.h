// What the processes of a job share with its conductor. Simulated time is real time plus `offset`.
#pragma once

#include <atomic>
#include <csignal>
#include <cstdint>

#include "core/record/file_times.h"
#include "core/record/shared_table.h"

namespace pgsim {

using Nanoseconds = int64_t;
constexpr Nanoseconds kMillisecond = 1'000'000;
constexpr Nanoseconds kSecond = 1000 * kMillisecond;

// The conductor sends it to a thread whose deadline a leap has brought forward, once that is due.
inline int nudgeSignal() { return SIGRTMAX - 1; }
// The name of the thread in each rank that answers a nudge by logging the rank's stacks.
constexpr char kStacksThread[] = "pgsim_stacks";

// The name of the thread that keeps a process's alarms and timers on the job's clock.
constexpr char kAlarmsThread[] = "pgsim_alarms";

// How closely a wait keeps to its deadline.
enum class Pace : uint8_t {
  Timer,
  // One of a run of short waits, which the program may count. It ends on time, but is no event.
  Counted,
  // One of a run of short waits that nobody counts. It may end late, so that leaps can be long.
  Poll,
  // A cluster manager's heartbeat or the like, of any length. It may end late, and is no event.
  Upkeep,
};

inline bool mayEndLate(Pace pace) { return pace == Pace::Poll || pace == Pace::Upkeep; }

// A run of short waits that is longer than this, with no progress, is taken to be uncounted.
constexpr uint32_t kMostCountedWaits = 100'000;

// What a thread looks for between its waits.
enum class Sought : uint8_t { Unknown, File, Server };

enum SocketTrait : uint32_t { kHasReceiveLimit = 1, kHasSendLimit = 2, kServesOnlyTheJob = 4 };

constexpr size_t kMissingFileBytes = 256;

// One thread's timed wait. Its times are on the simulated monotonic clock.
struct alignas(64) WaitSlot {
  std::atomic<int32_t> thread;  // Zero if the slot is free.
  std::atomic<int32_t> process;
  std::atomic<Nanoseconds> deadline;  // Zero between waits. It publishes the fields below.
  std::atomic<Nanoseconds> start;
  std::atomic<Nanoseconds> offset;  // The one by which the kernel's timer was set, or -1 if held.
  std::atomic<Pace> pace;
  // Whether the thread's last wait ran out too, so that this one is routine.
  std::atomic<bool> repeats;
  // How many of its waits have run out since the job made progress. Zero for the framework's.
  std::atomic<uint32_t> retries;
  std::atomic<Sought> sought;
  std::atomic<bool> isOnDescriptors;
};

struct ClockPage {
  static constexpr int kSlotCount = 1 << 15;

  alignas(64) std::atomic<Nanoseconds> offset;
  // Leaves it to the conductor to end polls, or those of many ranks would never all be asleep.
  std::atomic<bool> holdsPolls;
  std::atomic<uint32_t> progress;  // It changes whenever the job makes some.
  alignas(64) std::atomic<uint32_t> exactWaitsEnded;
  std::atomic<int32_t> slotsEverUsed;
  WaitSlot slots[kSlotCount];

  SharedTable<1 << 18> socketTraits;  // By inode.
  std::atomic<bool> isPortOfJob[1 << 16];
  // One that a main thread has polled for and not found. A race can garble it, but not its end.
  char missingFile[kMissingFileBytes];
  FileTimes fileTimes;
};

}  // namespace pgsim
