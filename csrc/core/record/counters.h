// The counters that C++ uses, each with the number of keys that pick one of its family.
// pgsim/record/counters.py says what they mean.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace pgsim {

using Counter = std::atomic<int64_t>;

inline void raiseTo(Counter& highest, int64_t value) {
  for (int64_t seen = highest; seen < value && !highest.compare_exchange_weak(seen, value);) {
  }
}

// After its header the file `counters` is an array of these, filled from the start. A name is that
// of the family, with a slash before each key.
struct CounterSlot {
  char name[56];
  Counter value;
};

namespace counters {

template <size_t kKeyCount>
struct Family {
  const char* name;
};

// It is a macro so that the test against Python sees exactly the counters that are declared.
#define PGSIM_COUNTERS(COUNTER)                       \
  COUNTER(kProgress, "progress", 0)                   \
  COUNTER(kActivity, "activity", 0)                   \
  COUNTER(kLongestLeap, "longest_leap", 0)            \
  COUNTER(kContexts, "contexts", 0)                   \
  COUNTER(kStoreServers, "store_servers", 0)          \
  COUNTER(kClaimed, "claimed", 1)                     \
  COUNTER(kClaimedAt, "claimed_at", 1)                \
  COUNTER(kFired, "fired", 1)                         \
  COUNTER(kDrawn, "drawn", 2)                         \
  COUNTER(kMatched, "matched", 2)                     \
  COUNTER(kDue, "due", 2)                             \
  COUNTER(kChosen, "chosen", 2)                       \
  COUNTER(kLogged, "logged", 2)                       \
  COUNTER(kSteps, "steps", 1)                         \
  COUNTER(kCollectives, "collectives", 1)             \
  COUNTER(kSeq, "seq", 1)                             \
  COUNTER(kInFlight, "in_flight", 1)                  \
  COUNTER(kRaces, "races", 1)                         \
  COUNTER(kRacePairs, "race_pairs", 0)                \
  COUNTER(kPeakBytes, "peak_bytes", 2)                \
  COUNTER(kDeviceUsers, "users", 2)                   \
  COUNTER(kDeviceUserId, "user_id", 3)                \
  COUNTER(kDeviceUserBytes, "user_bytes", 3)          \
  COUNTER(kEccErrors, "ecc_errors", 2)                \
  COUNTER(kAwaitsWatchdogSince, "awaits_watchdog", 1) \
  COUNTER(kProcessOfPort, "process_of_port", 1)       \
  COUNTER(kHostOfProcess, "host_of", 1)               \
  COUNTER(kHostDownUntil, "down_until/host", 1)       \
  COUNTER(kPowerLostAt, "power_lost_at", 1)           \
  COUNTER(kFilesFailUntil, "down_until/files", 2)     \
  COUNTER(kLinkCarriesSockets, "sockets/link", 2)     \
  COUNTER(kStoreDownUntil, "down_until/store", 0)     \
  COUNTER(kDeviceBusyUntil, "down_until/busy", 2)     \
  COUNTER(kDeviceLostUntil, "down_until/lost", 2)     \
  COUNTER(kLinkDownUntil, "down_until/link", 2)       \
  COUNTER(kLinksCut, "links_cut", 0)                  \
  COUNTER(kCutLink, "cut_link", 1)                    \
  COUNTER(kLinkCutAt, "cut_at/link", 2)               \
  COUNTER(kLinkDetect, "detect/link", 2)

#define PGSIM_DECLARE_COUNTER(constant, name, keyCount) constexpr Family<keyCount> constant{name};
PGSIM_COUNTERS(PGSIM_DECLARE_COUNTER)
#undef PGSIM_DECLARE_COUNTER

}  // namespace counters
}  // namespace pgsim
