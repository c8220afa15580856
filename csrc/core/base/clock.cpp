#include "core/base/clock.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <thread>

namespace pgsim {

TimePoint Clock::now() { return std::chrono::steady_clock::now(); }

void Clock::sleepFor(Duration duration) { std::this_thread::sleep_for(duration); }

void Clock::waitOnWord(std::atomic<uint32_t>& word, uint32_t seen, Timeout timeout) {
  timespec limit{};
  if (timeout) {
    const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(*timeout);
    limit = {seconds.count(), (*timeout - seconds).count()};
  }
  syscall(SYS_futex, &word, FUTEX_WAIT, seen, timeout ? &limit : nullptr, nullptr, 0);
}

void Clock::bumpAndWake(std::atomic<uint32_t>& word) {
  word.fetch_add(1);
  syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace pgsim
