// Sleeps, and waits for other threads and for signals.
#include <linux/futex.h>
#include <mqueue.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <threads.h>
#include <unistd.h>

#include <cstdarg>

#include "preload/time/file_stamps.h"
#include "preload/time/timed_wait.h"

#ifndef SYS_futex_waitv
#define SYS_futex_waitv 449
#endif

using namespace pgsim;
using namespace pgsim::preload;

namespace {

// A condition keeps its clock to itself, but no machine has been up since before 2001.
clockid_t likelyClockOf(const timespec* deadline) {
  return deadline != nullptr && deadline->tv_sec > 1'000'000'000 ? CLOCK_REALTIME : CLOCK_MONOTONIC;
}

long futex(Origin origin, long word, long operation, long value, const timespec* time, long other,
           long bits) {
  const auto call = [&](const timespec* real) {
    return PGSIM_NEXT(syscall)(SYS_futex, word, operation, value, real, other, bits);
  };
  switch (time == nullptr ? -1 : static_cast<int>(operation) & FUTEX_CMD_MASK) {
    case FUTEX_WAIT:
      return waitAtMost(time, origin, call);
    case FUTEX_WAIT_BITSET:
      return waitUntil(operation & FUTEX_CLOCK_REALTIME ? CLOCK_REALTIME : CLOCK_MONOTONIC, time,
                       origin, call);
    case FUTEX_LOCK_PI:
      return waitUntil(CLOCK_REALTIME, time, origin, call);
    default:
      return call(time);
  }
}

// Returns an error number.
int sleepFrom(Origin origin, clockid_t clock, int flags, const timespec* time, timespec* rest) {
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
  waitUntil(onClock, &deadline, origin, call);
  const int result = errno;
  if (result == EINTR && rest != nullptr && !isAbsolute) {
    *rest = timespecOf(nanosecondsOf(deadline) - simulatedNow());
  }
  errno = savedErrno;
  return result;
}

int sleepFor(Origin origin, const timespec* time, timespec* rest) {
  const int error = sleepFrom(origin, CLOCK_MONOTONIC, 0, time, rest);
  return error == 0 ? 0 : (errno = error, -1);
}

template <class T>
T* pointer(long argument) {
  return reinterpret_cast<T*>(argument);
}

}  // namespace

#define PGSIM_UNTIL(clock, name, ...)        \
  waitUntil(clock, deadline, PGSIM_ORIGIN(), \
            [&](const timespec* real) { return PGSIM_NEXT(name)(__VA_ARGS__, real); })

extern "C" {

int clock_nanosleep(clockid_t clock, int flags, const timespec* time, timespec* rest) {
  return sleepFrom(PGSIM_ORIGIN(Sleep), clock, flags, time, rest);
}

int nanosleep(const timespec* time, timespec* rest) { return sleepFor(PGSIM_ORIGIN(), time, rest); }

int usleep(useconds_t microseconds) {
  const timespec time = timespecOf(Nanoseconds{microseconds} * 1000);
  return sleepFor(PGSIM_ORIGIN(), &time, nullptr);
}

unsigned sleep(unsigned seconds) {
  timespec time{seconds, 0};
  return sleepFor(PGSIM_ORIGIN(), &time, &time) == 0 ? 0 : time.tv_sec;
}

int thrd_sleep(const timespec* time, timespec* rest) {
  const int error = sleepFrom(PGSIM_ORIGIN(), CLOCK_MONOTONIC, 0, time, rest);
  return error == 0 ? 0 : error == EINTR ? -1 : -2;
}

int pthread_cond_timedwait(pthread_cond_t* condition, pthread_mutex_t* mutex,
                           const timespec* deadline) {
  return waitUntil(
      likelyClockOf(deadline), deadline, PGSIM_ORIGIN(Condition), [&](const timespec* real) {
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

int pthread_clockjoin_np(pthread_t thread, void** result, clockid_t clock,
                         const timespec* deadline) {
  return PGSIM_UNTIL(clock, pthread_clockjoin_np, thread, result, clock);
}

int cnd_timedwait(cnd_t* condition, mtx_t* mutex, const timespec* deadline) {
  return PGSIM_UNTIL(CLOCK_REALTIME, cnd_timedwait, condition, mutex);
}

int mtx_timedlock(mtx_t* mutex, const timespec* deadline) {
  return PGSIM_UNTIL(CLOCK_REALTIME, mtx_timedlock, mutex);
}

// A queue may lead out of the job, so time stays real in these. Their deadlines still need moving.
ssize_t mq_timedreceive(mqd_t queue, char* message, size_t size, unsigned* priority,
                        const timespec* deadline) {
  return PGSIM_UNTIL(CLOCK_REALTIME, mq_timedreceive, queue, message, size, priority);
}

int mq_timedsend(mqd_t queue, const char* message, size_t size, unsigned priority,
                 const timespec* deadline) {
  return PGSIM_UNTIL(CLOCK_REALTIME, mq_timedsend, queue, message, size, priority);
}

int sigtimedwait(const sigset_t* set, siginfo_t* info, const timespec* limit) {
  sigset_t room;
  return waitAtMost(limit, PGSIM_ORIGIN(), [&](const timespec* left) {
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
  const auto call = [&] { return PGSIM_NEXT(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]); };
  switch (number) {
    case SYS_futex:
      return futex(PGSIM_ORIGIN(), a[0], a[1], a[2], pointer<timespec>(a[3]), a[4], a[5]);
    case SYS_futex_waitv:
      return waitUntil(a[4], pointer<timespec>(a[3]), PGSIM_ORIGIN(), [&](const timespec* real) {
        a[3] = reinterpret_cast<long>(real);
        return call();
      });
    case SYS_timerfd_settime:
      return timerfd_settime(a[0], a[1], pointer<itimerspec>(a[2]), pointer<itimerspec>(a[3]));
    case SYS_statx:
      return afterStatx(call(), pointer<char>(a[1]), pointer<struct statx>(a[4]));
    default:
      return call();
  }
}
}
