// These go round libc, as the supervisor may itself be part of a job.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>

#include "core/record/clock_page.h"

namespace pgsim::conductor {

inline Nanoseconds realNow(clockid_t clock = CLOCK_MONOTONIC) {
  timespec time{};
  syscall(SYS_clock_gettime, clock, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

// For less than a second.
inline void realSleep(Nanoseconds duration) {
  const timespec time{0, std::max<Nanoseconds>(duration, 0)};
  syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &time, nullptr);
}

}  // namespace pgsim::conductor
