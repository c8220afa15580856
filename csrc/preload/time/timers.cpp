// Alarms and timers. They stay the kernel's, so they deliver as usual. A thread that starts with
// the first one waits for the next to be due, and takes the leaps since off each.
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>

#include "preload/time/callers.h"
#include "preload/time/timed_wait.h"

using namespace pgsim;
using namespace pgsim::preload;

namespace {

constexpr char kTimerVersion[] = "GLIBC_2.3.3";

struct Timer {
  enum class Kind { None, Alarm, Posix, Descriptor, OnCpuClock };

  Kind kind;
  intptr_t id;
  Nanoseconds offset;  // The clock's, when the kernel was last told.
  // Set if the cluster's code has armed it, and is then the place of that code.
  const void* upkeep = nullptr;
  Nanoseconds heldFor = 0;  // How much later than its time the kernel would fire it.

  bool get(itimerspec& setting) const {
    if (kind == Kind::Posix) {
      return PGSIM_NEXT(timer_gettime, kTimerVersion)(reinterpret_cast<timer_t>(id), &setting) == 0;
    }
    if (kind == Kind::Descriptor) {
      return PGSIM_NEXT(timerfd_gettime)(static_cast<int>(id), &setting) == 0;
    }
    itimerval value{};
    PGSIM_NEXT(getitimer)(ITIMER_REAL, &value);
    TIMEVAL_TO_TIMESPEC(&value.it_value, &setting.it_value);
    TIMEVAL_TO_TIMESPEC(&value.it_interval, &setting.it_interval);
    return true;
  }

  void set(const itimerspec& setting) const {
    if (kind == Kind::Posix) {
      PGSIM_NEXT(timer_settime, kTimerVersion)(reinterpret_cast<timer_t>(id), 0, &setting, nullptr);
    } else if (kind == Kind::Descriptor) {
      PGSIM_NEXT(timerfd_settime)(static_cast<int>(id), 0, &setting, nullptr);
    } else {
      itimerval value{};
      TIMESPEC_TO_TIMEVAL(&value.it_value, &setting.it_value);
      TIMESPEC_TO_TIMEVAL(&value.it_interval, &setting.it_interval);
      PGSIM_NEXT(setitimer)(ITIMER_REAL, &value, nullptr);
    }
  }
};

struct Timers {
  pthread_mutex_t mutex;  // Guards the rest, and is taken with signals blocked.
  Timer list[512];
  pid_t keepersProcess;  // Zero until there is one.
  std::atomic<uint32_t> changes;
} timers{PTHREAD_MUTEX_INITIALIZER, {}, 0, {0}};

class Locked {
 public:
  Locked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &previous_);
    pthread_mutex_lock(&timers.mutex);
  }
  ~Locked() {
    pthread_mutex_unlock(&timers.mutex);
    pthread_sigmask(SIG_SETMASK, &previous_, nullptr);
  }

 private:
  sigset_t previous_;
};

struct NextTimer {
  Nanoseconds left = -1;
  const void* upkeep = nullptr;  // Set if all the timers are upkeep.
};

NextTimer catchUp() {
  constexpr Nanoseconds kAtOnce = 1000;
  const int savedErrno = errno;
  NextTimer next;
  for (Timer& timer : timers.list) {
    if (timer.kind == Timer::Kind::None || timer.kind == Timer::Kind::OnCpuClock) {
      continue;
    }
    itimerspec setting{};
    Nanoseconds left = timer.get(setting) ? nanosecondsOf(setting.it_value) : 0;
    if (left == 0) {
      timer = {};
      continue;
    }
    const Nanoseconds offset = clockOffset();
    left = std::max(left - timer.heldFor - (offset - timer.offset), kAtOnce);
    if (offset != timer.offset || (left == kAtOnce && timer.heldFor != 0)) {
      timer.heldFor = left == kAtOnce ? 0 : timer.heldFor;
      setting.it_value = timespecOf(left + timer.heldFor);
      timer.set(setting);
      timer.offset = offset;
    }
    const bool isFirst = next.left < 0;
    next = {isFirst ? left : std::min(next.left, left),
            isFirst || next.upkeep != nullptr ? timer.upkeep : nullptr};
  }
  errno = savedErrno;
  return next;
}

void* keepTimers(void*) {
  pthread_setname_np(pthread_self(), kAlarmsThread);
  while (true) {
    const uint32_t seen = timers.changes;
    const NextTimer next = (Locked(), catchUp());
    const timespec limit = timespecOf(next.left);
    const Origin origin{next.upkeep != nullptr ? next.upkeep : &timers};
    waitAtMost(next.left < 0 ? nullptr : &limit, origin, [&](const timespec* left) {
      return PGSIM_NEXT(syscall)(SYS_futex, &timers.changes, FUTEX_WAIT_PRIVATE, seen, left);
    });
  }
}

// Null if it is not listed.
Timer* find(Timer::Kind kind, intptr_t id) {
  Timer* found =
      std::find_if(std::begin(timers.list), std::end(timers.list),
                   [&](const Timer& timer) { return timer.kind == kind && timer.id == id; });
  return found == std::end(timers.list) ? nullptr : found;
}

void list(Timer::Kind kind, intptr_t id, const void* upkeep = nullptr, Nanoseconds heldFor = 0) {
  if (Timer* place = find(kind, id) ? find(kind, id) : find(Timer::Kind::None, 0)) {
    *place = {kind, id, clockOffset(), upkeep, heldFor};
  }
}

void forgetTimers() {
  timers.mutex = PTHREAD_MUTEX_INITIALIZER;
  std::fill(std::begin(timers.list), std::end(timers.list), Timer{});
  timers.keepersProcess = 0;
}

__attribute__((constructor)) void forgetTimersInChildren() {
  pthread_atfork(nullptr, nullptr, forgetTimers);
}

// `set` makes the real call, with absolute times moved back by what it is given.
template <class Set>
int arm(Timer::Kind kind, intptr_t id, bool starts, Set set, const void* upkeep = nullptr,
        Nanoseconds heldFor = 0) {
  if (!clockIsShared()) {
    return set(0);
  }
  const Locked locked;
  if (kind == Timer::Kind::Posix && find(Timer::Kind::OnCpuClock, id) != nullptr) {
    return set(0);
  }
  catchUp();
  const int result = set(clockOffset());
  if (result == 0 && starts) {
    list(kind, id, upkeep, heldFor);
    if (pthread_t keeper;
        timers.keepersProcess == 0 && pthread_create(&keeper, nullptr, keepTimers, nullptr) == 0) {
      timers.keepersProcess = getpid();
    }
  }
  if (result == 0) {
    ++timers.changes;
    syscall(SYS_futex, &timers.changes, FUTEX_WAKE_PRIVATE, 1, nullptr);
  }
  return result;
}

bool starts(const itimerspec* setting) {
  return setting != nullptr && nanosecondsOf(setting->it_value) != 0;
}

itimerspec inRealTime(itimerspec setting, bool isAbsolute, Nanoseconds offset) {
  if (isAbsolute && starts(&setting) && isValid(&setting.it_value)) {
    setting.it_value =
        timespecOf(std::max<Nanoseconds>(nanosecondsOf(setting.it_value) - offset, 1));
  }
  return setting;
}

// The child of a vfork shares the list, but has none of the timers.
void catchUpForReading() {
  if (timers.keepersProcess == getpid()) {
    const Locked locked;
    catchUp();
  }
}

// An alarm outlives exec.
__attribute__((constructor)) void keepInheritedAlarm() {
  itimerval value{};
  if (PGSIM_NEXT(getitimer)(ITIMER_REAL, &value) == 0 && timerisset(&value.it_value)) {
    arm(Timer::Kind::Alarm, 0, true, [](Nanoseconds) { return 0; });
  }
}

// The child of a vfork must not take the loader's lock, as dlsym does.
auto nextExecve() { return PGSIM_NEXT(execve); }
auto nextExecvpe() { return PGSIM_NEXT(execvpe); }

__attribute__((constructor)) void findExecEarly() {
  nextExecve();
  nextExecvpe();
}

}  // namespace

extern "C" {

int setitimer(__itimer_which_t which, const itimerval* value, itimerval* previous) noexcept {
  const auto set = [&](Nanoseconds) { return PGSIM_NEXT(setitimer)(which, value, previous); };
  return which == ITIMER_REAL
             ? arm(Timer::Kind::Alarm, 0, value != nullptr && timerisset(&value->it_value), set)
             : set(0);
}

int getitimer(__itimer_which_t which, itimerval* value) noexcept {
  catchUpForReading();
  return PGSIM_NEXT(getitimer)(which, value);
}

unsigned alarm(unsigned seconds) noexcept {
  const itimerval value{{}, {seconds, 0}};
  itimerval previous{};
  setitimer(ITIMER_REAL, &value, &previous);
  const timeval left = previous.it_value;
  return left.tv_sec + (left.tv_usec >= 500'000 || (left.tv_sec == 0 && left.tv_usec != 0));
}

int execve(const char* path, char* const arguments[], char* const environment[]) noexcept {
  catchUpForReading();
  return nextExecve()(path, arguments, environment);
}

int execvpe(const char* name, char* const arguments[], char* const environment[]) noexcept {
  catchUpForReading();
  return nextExecvpe()(name, arguments, environment);
}

int execv(const char* path, char* const arguments[]) noexcept {
  return execve(path, arguments, environ);
}

int execvp(const char* name, char* const arguments[]) noexcept {
  return execvpe(name, arguments, environ);
}

int timer_create(clockid_t clock, sigevent* event, timer_t* timer) noexcept {
  const int result = PGSIM_NEXT(timer_create, kTimerVersion)(clock, event, timer);
  if (result == 0 && !isSimulated(clock) && clockIsShared()) {
    const Locked locked;
    list(Timer::Kind::OnCpuClock, reinterpret_cast<intptr_t>(*timer));
  }
  return result;
}

int timer_delete(timer_t timer) noexcept {
  const Locked locked;
  for (const Timer::Kind kind : {Timer::Kind::Posix, Timer::Kind::OnCpuClock}) {
    if (Timer* listed = find(kind, reinterpret_cast<intptr_t>(timer))) {
      *listed = {};
    }
  }
  return PGSIM_NEXT(timer_delete, kTimerVersion)(timer);
}

int timer_settime(timer_t timer, int flags, const itimerspec* setting,
                  itimerspec* previous) noexcept {
  return arm(Timer::Kind::Posix, reinterpret_cast<intptr_t>(timer), starts(setting),
             [&](Nanoseconds offset) {
               const itimerspec real = inRealTime(*setting, flags & TIMER_ABSTIME, offset);
               return PGSIM_NEXT(timer_settime, kTimerVersion)(timer, flags, &real, previous);
             });
}

int timer_gettime(timer_t timer, itimerspec* setting) noexcept {
  catchUpForReading();
  return PGSIM_NEXT(timer_gettime, kTimerVersion)(timer, setting);
}

int timerfd_settime(int timer, int flags, const itimerspec* setting,
                    itimerspec* previous) noexcept {
  const bool isAbsolute = (flags & TFD_TIMER_ABSTIME) != 0;
  const void* caller = __builtin_return_address(0);
  const bool isUpkeep = clockIsShared() && starts(setting) && authorOf(caller) == Author::Cluster;
  // Ray's event loops set one every 10 ms, so the job would otherwise never be seen asleep.
  const bool isHeld =
      isUpkeep && clockPage().holdsPolls && !isAbsolute && nanosecondsOf(setting->it_interval) == 0;
  const auto set = [&](Nanoseconds offset) {
    itimerspec real = inRealTime(*setting, isAbsolute, offset);
    if (isHeld) {
      real.it_value = timespecOf(nanosecondsOf(real.it_value) + kLongestHold);
    }
    return PGSIM_NEXT(timerfd_settime)(timer, flags, &real, previous);
  };
  return arm(Timer::Kind::Descriptor, timer, starts(setting), set, isUpkeep ? caller : nullptr,
             isHeld ? kLongestHold : 0);
}

int timerfd_gettime(int timer, itimerspec* setting) noexcept {
  catchUpForReading();
  return PGSIM_NEXT(timerfd_gettime)(timer, setting);
}
}
