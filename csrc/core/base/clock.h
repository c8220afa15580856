// Every timed wait of the simulator goes through here, so time has one definition.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>

namespace pgsim {

using Duration = std::chrono::nanoseconds;
using TimePoint = std::chrono::steady_clock::time_point;

// How long to wait. No value means for ever.
using Timeout = std::optional<Duration>;

struct Clock {
  static TimePoint now();
  static void sleepFor(Duration duration);

  // Returns what `ready` last said.
  template <class Predicate>
  static bool wait(std::condition_variable& condition, std::unique_lock<std::mutex>& lock,
                   Timeout timeout, Predicate ready) {
    if (timeout) {
      return condition.wait_until(lock, now() + *timeout, ready);
    }
    condition.wait(lock, ready);
    return true;
  }

  // Sleeps while `word` holds `seen`. The word may be shared between processes. Can wake early.
  static void waitOnWord(std::atomic<uint32_t>& word, uint32_t seen, Timeout timeout = {});
  static void bumpAndWake(std::atomic<uint32_t>& word);
};

}  // namespace pgsim
