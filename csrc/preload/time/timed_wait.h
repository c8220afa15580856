// The job's clock as one process sees it, and the core of every interposed wait.
//
// A wait is the real call with a real deadline, and is listed for the conductor. After a leap the
// kernel's timer is late, so the conductor interrupts the thread when the wait is due.
#pragma once

#include <dlfcn.h>

#include <cerrno>
#include <ctime>

#include "core/record/clock_page.h"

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

// Follows the clock in this file from now on, or the real one if there is none. No other thread may
// be waiting.
void shareClock(const char* path);
// False outside a job, and in one whose clock is real.
bool clockIsShared();
ClockPage& clockPage();  // Only if it is shared.
Nanoseconds clockOffset();
Nanoseconds realTime(clockid_t clock);
Nanoseconds simulatedNow();
bool isSimulated(clockid_t clock);

constexpr Nanoseconds kFarFuture = 4'000'000'000 * kSecond;
// Saturates at kFarFuture.
Nanoseconds nanosecondsOf(const timespec& time);
timespec timespecOf(Nanoseconds time);
inline bool isValid(const timespec* time) {
  return time != nullptr && time->tv_sec >= 0 && time->tv_nsec >= 0 && time->tv_nsec < kSecond;
}

// How much later than its time a held wait ends, if the conductor does not end it.
constexpr Nanoseconds kLongestHold = 500 * kMillisecond;

// Where a wait comes from. Only an interposed function itself can name its caller.
struct Origin {
  enum class Kind { Other, Condition, Descriptors, Sleep, EmptySelect, SocketLimit };

  const void* caller;
  Kind kind = Kind::Other;
};
#define PGSIM_ORIGIN(...) \
  ::pgsim::preload::Origin { __builtin_return_address(0) __VA_OPT__(, Origin::Kind::__VA_ARGS__) }

class TimedWait {
 public:
  // `time` is relative, or else absolute on `clock`.
  TimedWait(Nanoseconds duration, Origin origin);
  TimedWait(clockid_t clock, const timespec& time, Origin origin);
  ~TimedWait();
  TimedWait(const TimedWait&) = delete;

  // For the real call. The nudge rewrites it, so libc's own retries see that it has passed.
  const timespec* realDeadline() const { return &realDeadline_; }
  Nanoseconds realTimeLeft() const { return left() + heldFor_; }
  Nanoseconds left() const;
  void onNudge();

 private:
  void list(Nanoseconds now, Origin origin);

  Nanoseconds deadline_;
  Nanoseconds given_ = 0;
  volatile Nanoseconds heldFor_ = 0;
  timespec realDeadline_{};
  bool isRoutine_;    // The framework's or the cluster's, or one for the GIL.
  TimedWait* outer_;  // A signal's handler may wait too.
};

// Clears the mark, and returns whether a nudge has come since the last call.
bool takeNudge();
// For the handler of a signal that the program does not expect. Its wait goes on, as after a nudge.
void passOverInterruption();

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
auto waitAtMost(const timespec* limit, Origin origin, Call call) {
  if (!clockIsShared() || !isValid(limit) || nanosecondsOf(*limit) == 0) {
    return despiteNudges([&] { return call(limit); });
  }
  TimedWait wait(nanosecondsOf(*limit), origin);
  return despiteNudges([&] {
    const timespec left = timespecOf(wait.realTimeLeft());
    return call(&left);
  });
}

// `call` takes the real deadline.
template <class Call>
auto waitUntil(clockid_t clock, const timespec* deadline, Origin origin, Call call) {
  if (!clockIsShared() || !isValid(deadline) || !isSimulated(clock)) {
    return call(deadline);
  }
  TimedWait wait(clock, *deadline, origin);
  return despiteNudges([&] { return call(wait.realDeadline()); });
}

// A copy of `set` in `room` that leaves the nudge alone.
const sigset_t* withoutNudge(const sigset_t* set, sigset_t& room);

}  // namespace pgsim::preload
#pragma GCC visibility pop
