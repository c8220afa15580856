// Asking the time, and keeping the nudge's signal out of a program's reach.
#include <pthread.h>
#include <sys/sysinfo.h>
#include <sys/time.h>
#include <sys/times.h>
#include <unistd.h>

#include "preload/time/timed_wait.h"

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

int timespec_get(timespec* time, int base) noexcept {
  return base == TIME_UTC && clock_gettime(CLOCK_REALTIME, time) == 0 ? base : 0;
}

clock_t times(tms* usage) noexcept {
  return PGSIM_NEXT(times)(usage) + clockOffset() / (kSecond / sysconf(_SC_CLK_TCK));
}

int sysinfo(struct sysinfo* facts) noexcept {
  const int result = PGSIM_NEXT(sysinfo)(facts);
  if (result == 0) {
    facts->uptime += clockOffset() / kSecond;
  }
  return result;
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

int sigprocmask(int how, const sigset_t* set, sigset_t* previous) noexcept {
  sigset_t room;
  return PGSIM_NEXT(sigprocmask)(how, withoutNudge(set, room), previous);
}

int pthread_sigmask(int how, const sigset_t* set, sigset_t* previous) noexcept {
  sigset_t room;
  return PGSIM_NEXT(pthread_sigmask)(how, withoutNudge(set, room), previous);
}
}
