// The job's clock as one process sees it, and the core of every interposed wait.
//
// A wait is the real call with a real deadline, and is listed for the conductor. After a leap the
// kernel's timer is late, so the conductor interrupts the thread when the wait is due.
#pragma once

#include <dlfcn.h>

#include <cerrno>
#include <ctime>

#include "preload/clock_page.h"

// The definition that ours hides. Some have an older one too, which plain dlsym may return.
#define PGSIM_NEXT(name, ...)                                                          \
  ([] {                                                                                \
    static std::atomic<void*> found{nullptr};                                          \
    if (found.load(std::memory_order_relaxed) == nullptr) {                            \
      found = ::pgsim::preload::findNext(#name __VA_OPT__(, ) __VA_ARGS__);            \
    }                                                                                  \
    return reinterpret_cast<decltype(&::name)>(found.load(std::memory_order_relaxed)); \
  }())

#pragma GCC visibility push(hidden)
namespace pgsim::preload {

void* findNext(const char* name, const char* version = nullptr);

// False outside a job, and in one whose clock is real.
bool clockIsShared();
Nanoseconds clockOffset();
Nanoseconds simulatedNow();
bool isSimulated(clockid_t clock);

// Saturates at a time that is centuries away.
Nanoseconds nanosecondsOf(const timespec& time);
timespec timespecOf(Nanoseconds time);
inline bool isValid(const timespec* time) {
  return time != nullptr && time->tv_sec >= 0 && time->tv_nsec >= 0 && time->tv_nsec < kSecond;
}

class TimedWait {
 public:
  // A script's sleeps may be counted, so they are held to their length for longer.
  enum class Kind { Wait, ScriptSleep };

  // `time` is relative, or else absolute on `clock`.
  explicit TimedWait(Nanoseconds duration, Kind kind = Kind::Wait);
  TimedWait(clockid_t clock, const timespec& time, Kind kind = Kind::Wait);
  ~TimedWait();
  TimedWait(const TimedWait&) = delete;

  // For the real call. The nudge rewrites it, so libc's own retries see that it has passed.
  const timespec* realDeadline() const { return &realDeadline_; }
  Nanoseconds realTimeLeft() const { return left() + heldFor_; }
  void onNudge();

 private:
  void list(Nanoseconds now, Kind kind);
  Nanoseconds left() const;

  Nanoseconds deadline_;
  Nanoseconds given_ = 0;
  volatile Nanoseconds heldFor_ = 0;
  timespec realDeadline_{};
  TimedWait* outer_;  // A signal's handler may wait too.
};

// Clears the mark, and returns whether a nudge has come since the last call.
bool takeNudge();

// Repeats `call` for as long as only a nudge interrupts it. It returns -1 and sets errno.
template <class Call>
auto despiteNudges(Call call) {
  while (true) {
    takeNudge();
    const auto result = call();
    if (result != -1 || errno != EINTR || !takeNudge()) {
      return result;
    }
  }
}

// `call` takes the time that is left, or null for no limit.
template <class Call>
auto waitAtMost(const timespec* limit, Call call, TimedWait::Kind kind = TimedWait::Kind::Wait) {
  if (!clockIsShared() || !isValid(limit) || nanosecondsOf(*limit) == 0) {
    return despiteNudges([&] { return call(limit); });
  }
  TimedWait wait(nanosecondsOf(*limit), kind);
  return despiteNudges([&] {
    const timespec left = timespecOf(wait.realTimeLeft());
    return call(&left);
  });
}

// `call` takes the real deadline.
template <class Call>
auto waitUntil(clockid_t clock, const timespec* deadline, Call call,
               TimedWait::Kind kind = TimedWait::Kind::Wait) {
  if (!clockIsShared() || !isValid(deadline) || !isSimulated(clock)) {
    return call(deadline);
  }
  TimedWait wait(clock, *deadline, kind);
  return despiteNudges([&] { return call(wait.realDeadline()); });
}

// A copy of `set` in `room` that leaves the nudge alone.
const sigset_t* withoutNudge(const sigset_t* set, sigset_t& room);

}  // namespace pgsim::preload
#pragma GCC visibility pop

// Says that this thread's short sleeps only poll, as a launcher's do.
extern "C" void pgsim_thread_only_polls();
