#include "preload/time/timed_wait.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "preload/time/callers.h"
#include "preload/time/retries.h"

namespace pgsim::preload {
namespace {

constexpr Nanoseconds kLongestPoll = kSecond + 10 * kMillisecond;
constexpr uint32_t kWaitsBeforePolling = 3;

// torch_npu has a thread that sleeps for a microsecond at a time, for ever.
constexpr Nanoseconds kLongestSpin = 1000;
constexpr uint32_t kSpinsBeforeBackOff = 1000;
constexpr Nanoseconds kSpinBackOff = 10 * kMillisecond;

struct ThreadState {
  WaitSlot* slot;
  TimedWait* wait;
  uint32_t shortWaits;
  uint32_t spins;
  bool lastRanOut;
  volatile sig_atomic_t nudged;
};
__attribute__((tls_model("initial-exec"))) thread_local ThreadState thisThread;

std::atomic<bool> hasLooked{false};
std::atomic<ClockPage*> page{nullptr};

void onNudge(int) {
  thisThread.nudged = 1;
  if (thisThread.wait != nullptr) {
    thisThread.wait->onNudge();
  }
}

// Another library's constructor may ask the time before this one has run.
__attribute__((constructor)) void findClock() {
  if (!hasLooked.exchange(true)) {
    pthread_atfork(nullptr, nullptr, [] { thisThread = {}; });
    shareClock(std::getenv("PGSIM_CLOCK"));
  }
}

// Null if all are taken. The conductor then sees a wait that it cannot end, and does not leap.
WaitSlot* claimSlot() {
  ClockPage& shared = *page;
  const int32_t thread = gettid();
  for (int32_t index = 0; index < ClockPage::kSlotCount; ++index) {
    WaitSlot& slot = shared.slots[index];
    int32_t owner = slot.thread;
    // A thread keeps its id through exec.
    if (owner == thread || (owner == 0 && slot.thread.compare_exchange_strong(owner, thread))) {
      slot.process = getpid();
      for (int32_t used = shared.slotsEverUsed;
           used <= index && !shared.slotsEverUsed.compare_exchange_weak(used, index + 1);) {
      }
      return &slot;
    }
  }
  return nullptr;
}

// Python's only timed wait on a condition is the one for the GIL.
bool isRoutine(Origin origin) {
  const Author author = authorOfWait(origin.caller);
  return author == Author::Framework || author == Author::Cluster ||
         (author == Author::Interpreter && origin.kind == Origin::Kind::Condition);
}

Pace paceOf(Nanoseconds duration, bool mayBeCounted) {
  if (duration > kLongestPoll) {
    return Pace::Timer;
  }
  thisThread.shortWaits = std::min(thisThread.shortWaits + 1, kWaitsBeforePolling);
  if (thisThread.shortWaits < kWaitsBeforePolling) {
    return Pace::Timer;
  }
  return mayBeCounted ? Pace::Counted : Pace::Poll;
}

bool spins(Nanoseconds duration, Origin origin) {
  if (origin.kind != Origin::Kind::EmptySelect || !isRoutine(origin)) {
    return false;
  }
  uint32_t& count = thisThread.spins;
  count = duration <= kLongestSpin ? std::min(count, kSpinsBeforeBackOff) + 1 : 0;
  return count > kSpinsBeforeBackOff;
}

}  // namespace

void* findNext(const char* name, const char* version) {
  void* found = version == nullptr ? nullptr : dlvsym(RTLD_NEXT, name, version);
  return found != nullptr ? found : dlsym(RTLD_NEXT, name);
}

void shareClock(const char* path) {
  const int savedErrno = errno;
  const int file = path == nullptr ? -1 : open(path, O_RDWR | O_CLOEXEC);
  void* mapped = mmap(nullptr, sizeof(ClockPage), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (mapped != MAP_FAILED) {
    struct sigaction action{};
    action.sa_handler = onNudge;
    action.sa_flags = SA_RESTART | SA_ONSTACK;
    PGSIM_NEXT(sigaction)(nudgeSignal(), &action, nullptr);
    sigaddset(&action.sa_mask, nudgeSignal());
    PGSIM_NEXT(sigprocmask)(SIG_UNBLOCK, &action.sa_mask, nullptr);
  }
  thisThread = {};  // Its slot would be in an earlier page.
  page = mapped == MAP_FAILED ? nullptr : static_cast<ClockPage*>(mapped);
  close(file);
  errno = savedErrno;
}

bool clockIsShared() {
  if (!hasLooked.load(std::memory_order_relaxed)) {
    findClock();
  }
  return page != nullptr;
}

ClockPage& clockPage() { return *page; }

Nanoseconds realTime(clockid_t clock) {
  timespec time{};
  PGSIM_NEXT(clock_gettime)(clock, &time);
  return nanosecondsOf(time);
}

Nanoseconds clockOffset() { return clockIsShared() ? page.load()->offset.load() : 0; }

Nanoseconds simulatedNow() { return realTime(CLOCK_MONOTONIC) + clockOffset(); }

bool isSimulated(clockid_t clock) {
  return clock >= 0 && clock != CLOCK_PROCESS_CPUTIME_ID && clock != CLOCK_THREAD_CPUTIME_ID;
}

Nanoseconds nanosecondsOf(const timespec& time) {
  return time.tv_sec >= kFarFuture / kSecond ? kFarFuture : time.tv_sec * kSecond + time.tv_nsec;
}

timespec timespecOf(Nanoseconds time) {
  time = std::max<Nanoseconds>(time, 0);
  return {time / kSecond, time % kSecond};
}

TimedWait::TimedWait(Nanoseconds duration, Origin origin) {
  const Nanoseconds now = simulatedNow();
  deadline_ = now + (spins(duration, origin) ? kSpinBackOff : duration);
  list(now, origin);
}

TimedWait::TimedWait(clockid_t clock, const timespec& time, Origin origin)
    : given_(nanosecondsOf(time)) {
  const Nanoseconds onItsClock = realTime(clock);
  const Nanoseconds real = realTime(CLOCK_MONOTONIC);
  deadline_ = std::max<Nanoseconds>(given_ - onItsClock + real, 1);
  list(real + clockOffset(), origin);
}

void TimedWait::list(Nanoseconds now, Origin origin) {
  ThreadState& state = thisThread;
  const Nanoseconds offset = clockOffset();
  if (state.slot == nullptr) {
    state.slot = claimSlot();
  }
  isRoutine_ = isRoutine(origin);
  const Retries retries = isRoutine_ ? Retries{} : retriesSoFar();
  const Pace pace = authorOfWait(origin.caller) == Author::Cluster
                        ? Pace::Upkeep
                        : paceOf(deadline_ - now, !isRoutine_ && retries.count < kMostCountedWaits);
  // The kernel keeps a socket's limit by itself, so that wait cannot be held.
  const bool isHeld = mayEndLate(pace) && origin.kind != Origin::Kind::SocketLimit &&
                      state.slot != nullptr && page.load()->holdsPolls;
  heldFor_ = isHeld ? kLongestHold : 0;
  realDeadline_ = timespecOf(given_ - offset + heldFor_);
  outer_ = state.wait;
  state.wait = this;
  if (WaitSlot* slot = state.slot) {
    const bool isSleep =
        origin.kind == Origin::Kind::Sleep || origin.kind == Origin::Kind::EmptySelect;
    slot->start.store(now, std::memory_order_relaxed);
    slot->offset.store(isHeld ? -1 : offset, std::memory_order_relaxed);
    slot->pace.store(pace, std::memory_order_relaxed);
    slot->repeats.store(state.lastRanOut && !isSleep, std::memory_order_relaxed);
    slot->retries.store(retries.count, std::memory_order_relaxed);
    slot->sought.store(retries.sought, std::memory_order_relaxed);
    slot->isOnDescriptors.store(origin.kind == Origin::Kind::Descriptors,
                                std::memory_order_relaxed);
    slot->deadline.store(deadline_, std::memory_order_release);
  }
}

TimedWait::~TimedWait() {
  ThreadState& state = thisThread;
  state.wait = outer_;
  const bool ranOut = left() == 0;
  if (ranOut && !isRoutine_) {
    noteWaitRanOut();
  }
  if (WaitSlot* slot = state.slot) {
    // A launcher's keep-alive matters to a rank only if it ends that rank, or a wait of its own.
    if (slot->pace.load(std::memory_order_relaxed) == Pace::Timer && !isLauncher()) {
      ++page.load()->exactWaitsEnded;
    }
    state.lastRanOut = deadline_ - slot->start > kLongestPoll && ranOut;
    slot->deadline.store(outer_ == nullptr ? 0 : outer_->deadline_, std::memory_order_release);
  }
}

Nanoseconds TimedWait::left() const { return std::max<Nanoseconds>(deadline_ - simulatedNow(), 0); }

void TimedWait::onNudge() {
  heldFor_ = 0;
  realDeadline_ = timespecOf(given_ - clockOffset());
}

void passOverInterruption() { thisThread.nudged = 1; }

bool takeNudge() {
  const bool nudged = thisThread.nudged != 0;
  thisThread.nudged = 0;
  return nudged;
}

const sigset_t* withoutNudge(const sigset_t* set, sigset_t& room) {
  if (set == nullptr || !clockIsShared()) {
    return set;
  }
  room = *set;
  sigdelset(&room, nudgeSignal());
  return &room;
}

}  // namespace pgsim::preload
