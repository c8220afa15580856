// Asking the time, and keeping the nudge's signal out of a program's reach.
#include <pthread.h>
#include <sys/time.h>

#include "preload/timed_wait.h"

using namespace pgsim;
using namespace pgsim::preload;

extern "C" {

// How much time has been skipped, in nanoseconds.
int64_t pgsim_clock_offset() { return clockOffset(); }

int clock_gettime(clockid_t clock, timespec* time) noexcept {
  const int result = PGSIM_NEXT(clock_gettime)(clock, time);
  if (const Nanoseconds offset = clockOffset(); offset != 0 && result == 0 && isSimulated(clock)) {
    *time = timespecOf(nanosecondsOf(*time) + offset);
  }
  return result;
}

// libc declares that `time` is never null, but allows it.
int simulatedTimeOfDay(timeval* time, void* zone) noexcept __asm__("gettimeofday");
int simulatedTimeOfDay(timeval* time, void* zone) noexcept {
  if (zone != nullptr) {
    *static_cast<struct timezone*>(zone) = {};
  }
  if (time != nullptr) {
    timespec now{};
    clock_gettime(CLOCK_REALTIME, &now);
    *time = {now.tv_sec, now.tv_nsec / 1000};
  }
  return 0;
}

time_t time(time_t* copy) noexcept {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  return copy == nullptr ? now.tv_sec : *copy = now.tv_sec;
}

// Programs reset or block every signal at once, and have no use for this one in particular.
int sigaction(int number, const struct sigaction* action, struct sigaction* previous) noexcept {
  if (number != nudgeSignal() || !clockIsShared()) {
    return PGSIM_NEXT(sigaction)(number, action, previous);
  }
  if (previous != nullptr) {
    *previous = {};
  }
  return 0;
}

sighandler_t signal(int number, sighandler_t handler) noexcept {
  return number == nudgeSignal() && clockIsShared() ? SIG_DFL : PGSIM_NEXT(signal)(number, handler);
}

int sigprocmask(int how, const sigset_t* set, sigset_t* previous) noexcept {
  sigset_t room;
  return PGSIM_NEXT(sigprocmask)(how, withoutNudge(set, room), previous);
}

int pthread_sigmask(int how, const sigset_t* set, sigset_t* previous) noexcept {
  sigset_t room;
  return PGSIM_NEXT(pthread_sigmask)(how, withoutNudge(set, room), previous);
}
}
