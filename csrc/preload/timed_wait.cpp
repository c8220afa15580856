#include "preload/timed_wait.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

namespace pgsim::preload {
namespace {

constexpr Nanoseconds kFarFuture = 4'000'000'000 * kSecond;
constexpr Nanoseconds kLongestPoll = kSecond + 10 * kMillisecond;
constexpr uint32_t kWaitsBeforePolling = 3;
constexpr Nanoseconds kLongestScriptPoll = 95 * kMillisecond;
constexpr uint32_t kScriptSleepsBeforePolling = 1000;

constexpr Nanoseconds kLongestHold = 500 * kMillisecond;
// torch_npu has a thread that sleeps for a microsecond at a time, for ever.
constexpr Nanoseconds kLongestSpin = 1000;
constexpr Nanoseconds kSpinBackOff = 10 * kMillisecond;

struct ThreadState {
  WaitSlot* slot;
  TimedWait* wait;
  uint32_t shortWaits;
  uint32_t shortSleeps;
  bool lastRanOut;
  bool onlyPolls;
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
__attribute__((constructor)) void attach() {
  if (hasLooked.exchange(true)) {
    return;
  }
  const int savedErrno = errno;
  const char* path = std::getenv("PGSIM_CLOCK");
  const int file = path == nullptr ? -1 : open(path, O_RDWR | O_CLOEXEC);
  void* mapped = mmap(nullptr, sizeof(ClockPage), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (mapped != MAP_FAILED) {
    struct sigaction action{};
    action.sa_handler = onNudge;
    action.sa_flags = SA_RESTART | SA_ONSTACK;
    PGSIM_NEXT(sigaction)(nudgeSignal(), &action, nullptr);
    sigaddset(&action.sa_mask, nudgeSignal());
    PGSIM_NEXT(sigprocmask)(SIG_UNBLOCK, &action.sa_mask, nullptr);
    pthread_atfork(nullptr, nullptr, [] { thisThread = {}; });
    page = static_cast<ClockPage*>(mapped);
  }
  close(file);
  errno = savedErrno;
}

Nanoseconds realTime(clockid_t clock) {
  timespec time{};
  PGSIM_NEXT(clock_gettime)(clock, &time);
  return nanosecondsOf(time);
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

bool isPoll(Nanoseconds duration, TimedWait::Kind kind) {
  ThreadState& state = thisThread;
  if (kind == TimedWait::Kind::ScriptSleep && !state.onlyPolls) {
    state.shortSleeps = duration <= kLongestScriptPoll
                            ? std::min(state.shortSleeps, kScriptSleepsBeforePolling) + 1
                            : 0;
    return state.shortSleeps > kScriptSleepsBeforePolling;
  }
  if (duration > kLongestPoll) {
    return false;
  }
  state.shortWaits = std::min(state.shortWaits + 1, kWaitsBeforePolling);
  return state.shortWaits == kWaitsBeforePolling;
}

}  // namespace

void* findNext(const char* name, const char* version) {
  void* found = version == nullptr ? nullptr : dlvsym(RTLD_NEXT, name, version);
  return found != nullptr ? found : dlsym(RTLD_NEXT, name);
}

bool clockIsShared() {
  if (!hasLooked.load(std::memory_order_relaxed)) {
    attach();
  }
  return page != nullptr;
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

TimedWait::TimedWait(Nanoseconds duration, Kind kind) {
  const Nanoseconds now = simulatedNow();
  const bool spins =
      duration <= kLongestSpin && thisThread.shortSleeps > kScriptSleepsBeforePolling;
  deadline_ = now + (spins ? kSpinBackOff : duration);
  list(now, kind);
}

TimedWait::TimedWait(clockid_t clock, const timespec& time, Kind kind)
    : given_(nanosecondsOf(time)) {
  const Nanoseconds onItsClock = realTime(clock);
  const Nanoseconds real = realTime(CLOCK_MONOTONIC);
  deadline_ = std::max<Nanoseconds>(given_ - onItsClock + real, 1);
  list(real + clockOffset(), kind);
}

void TimedWait::list(Nanoseconds now, Kind kind) {
  ThreadState& state = thisThread;
  const Nanoseconds offset = clockOffset();
  if (state.slot == nullptr) {
    state.slot = claimSlot();
  }
  const bool polls = isPoll(deadline_ - now, kind);
  const bool isHeld = polls && state.slot != nullptr && page.load()->holdsPolls;
  heldFor_ = isHeld ? kLongestHold : 0;
  realDeadline_ = timespecOf(given_ - offset + heldFor_);
  outer_ = state.wait;
  state.wait = this;
  if (WaitSlot* slot = state.slot) {
    slot->start.store(now, std::memory_order_relaxed);
    slot->offset.store(isHeld ? -1 : offset, std::memory_order_relaxed);
    slot->isPoll.store(polls, std::memory_order_relaxed);
    slot->repeats.store(state.lastRanOut && kind == Kind::Wait, std::memory_order_relaxed);
    slot->deadline.store(deadline_, std::memory_order_release);
  }
}

TimedWait::~TimedWait() {
  ThreadState& state = thisThread;
  state.wait = outer_;
  if (WaitSlot* slot = state.slot) {
    if (!slot->isPoll.load(std::memory_order_relaxed)) {
      ++page.load()->exactWaitsEnded;
    }
    state.lastRanOut = deadline_ - slot->start > kLongestPoll && left() == 0;
    slot->deadline.store(outer_ == nullptr ? 0 : outer_->deadline_, std::memory_order_release);
  }
}

Nanoseconds TimedWait::left() const { return std::max<Nanoseconds>(deadline_ - simulatedNow(), 0); }

void TimedWait::onNudge() {
  heldFor_ = 0;
  realDeadline_ = timespecOf(given_ - clockOffset());
}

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

void pgsim_thread_only_polls() { pgsim::preload::thisThread.onlyPolls = true; }
