// Sleeps, and waits for other threads and for signals.
#include <linux/futex.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdarg>

#include "preload/timed_wait.h"

using namespace pgsim;
using namespace pgsim::preload;

namespace {

// A condition keeps its clock to itself, but no machine has been up since before 2001.
clockid_t likelyClockOf(const timespec* deadline) {
  return deadline != nullptr && deadline->tv_sec > 1'000'000'000 ? CLOCK_REALTIME : CLOCK_MONOTONIC;
}

long futex(long word, long operation, long value, const timespec* time, long other, long bits) {
  const auto call = [&](const timespec* real) {
    return PGSIM_NEXT(syscall)(SYS_futex, word, operation, value, real, other, bits);
  };
  switch (time == nullptr ? -1 : static_cast<int>(operation) & FUTEX_CMD_MASK) {
    case FUTEX_WAIT:
      return waitAtMost(time, call);
    case FUTEX_WAIT_BITSET:
      return waitUntil(operation & FUTEX_CLOCK_REALTIME ? CLOCK_REALTIME : CLOCK_MONOTONIC, time,
                       call);
    default:
      return call(time);
  }
}

}  // namespace

#define PGSIM_UNTIL(clock, name, ...) \
  waitUntil(clock, deadline,          \
            [&](const timespec* real) { return PGSIM_NEXT(name)(__VA_ARGS__, real); })

extern "C" {

int clock_nanosleep(clockid_t clock, int flags, const timespec* time, timespec* rest) {
  if (!clockIsShared() || !isValid(time) || !isSimulated(clock)) {
    return PGSIM_NEXT(clock_nanosleep)(clock, flags, time, rest);
  }
  const int savedErrno = errno;
  const bool isAbsolute = (flags & TIMER_ABSTIME) != 0;
  const clockid_t onClock = isAbsolute ? clock : CLOCK_MONOTONIC;
  const timespec deadline = isAbsolute ? *time : timespecOf(simulatedNow() + nanosecondsOf(*time));
  const auto call = [&](const timespec* real) {
    errno = PGSIM_NEXT(clock_nanosleep)(onClock, TIMER_ABSTIME, real, nullptr);
    return errno == 0 ? 0 : -1;
  };
  // Python's time.sleep is absolute, and C++'s sleep_for is not.
  waitUntil(onClock, &deadline, call,
            isAbsolute ? TimedWait::Kind::ScriptSleep : TimedWait::Kind::Wait);
  const int result = errno;
  if (result == EINTR && rest != nullptr && !isAbsolute) {
    *rest = timespecOf(nanosecondsOf(deadline) - simulatedNow());
  }
  errno = savedErrno;
  return result;
}

int nanosleep(const timespec* time, timespec* rest) {
  const int error = clock_nanosleep(CLOCK_MONOTONIC, 0, time, rest);
  return error == 0 ? 0 : (errno = error, -1);
}

int usleep(useconds_t microseconds) {
  const timespec time = timespecOf(Nanoseconds{microseconds} * 1000);
  return nanosleep(&time, nullptr);
}

unsigned sleep(unsigned seconds) {
  timespec time{seconds, 0};
  return nanosleep(&time, &time) == 0 ? 0 : time.tv_sec;
}

int pthread_cond_timedwait(pthread_cond_t* condition, pthread_mutex_t* mutex,
                           const timespec* deadline) {
  return waitUntil(likelyClockOf(deadline), deadline, [&](const timespec* real) {
    return PGSIM_NEXT(pthread_cond_timedwait, "GLIBC_2.3.2")(condition, mutex, real);
  });
}

int pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock,
                           const timespec* deadline) {
  return PGSIM_UNTIL(clock, pthread_cond_clockwait, condition, mutex, clock);
}

int sem_timedwait(sem_t* semaphore, const timespec* deadline) {
  return PGSIM_UNTIL(CLOCK_REALTIME, sem_timedwait, semaphore);
}

int sem_clockwait(sem_t* semaphore, clockid_t clock, const timespec* deadline) {
  return PGSIM_UNTIL(clock, sem_clockwait, semaphore, clock);
}

int pthread_mutex_timedlock(pthread_mutex_t* mutex, const timespec* deadline) noexcept {
  return PGSIM_UNTIL(CLOCK_REALTIME, pthread_mutex_timedlock, mutex);
}

int pthread_mutex_clocklock(pthread_mutex_t* mutex, clockid_t clock,
                            const timespec* deadline) noexcept {
  return PGSIM_UNTIL(clock, pthread_mutex_clocklock, mutex, clock);
}

int pthread_rwlock_timedrdlock(pthread_rwlock_t* lock, const timespec* deadline) noexcept {
  return PGSIM_UNTIL(CLOCK_REALTIME, pthread_rwlock_timedrdlock, lock);
}

int pthread_rwlock_timedwrlock(pthread_rwlock_t* lock, const timespec* deadline) noexcept {
  return PGSIM_UNTIL(CLOCK_REALTIME, pthread_rwlock_timedwrlock, lock);
}

int pthread_rwlock_clockrdlock(pthread_rwlock_t* lock, clockid_t clock,
                               const timespec* deadline) noexcept {
  return PGSIM_UNTIL(clock, pthread_rwlock_clockrdlock, lock, clock);
}

int pthread_rwlock_clockwrlock(pthread_rwlock_t* lock, clockid_t clock,
                               const timespec* deadline) noexcept {
  return PGSIM_UNTIL(clock, pthread_rwlock_clockwrlock, lock, clock);
}

int pthread_timedjoin_np(pthread_t thread, void** result, const timespec* deadline) {
  return PGSIM_UNTIL(CLOCK_REALTIME, pthread_timedjoin_np, thread, result);
}

int sigtimedwait(const sigset_t* set, siginfo_t* info, const timespec* limit) {
  sigset_t room;
  return waitAtMost(limit, [&](const timespec* left) {
    return PGSIM_NEXT(sigtimedwait)(withoutNudge(set, room), info, left);
  });
}

// std::future, Rust and pgsim's own transport wait this way.
long syscall(long number, ...) noexcept {
  long a[6];
  va_list arguments;
  va_start(arguments, number);
  for (long& argument : a) {
    argument = va_arg(arguments, long);
  }
  va_end(arguments);
  if (number == SYS_futex) {
    return futex(a[0], a[1], a[2], reinterpret_cast<const timespec*>(a[3]), a[4], a[5]);
  }
  return PGSIM_NEXT(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}
}
