#include "conductor/sleepers.h"

#include <sys/syscall.h>

#include <algorithm>
#include <cstdlib>

#include "conductor/calls.h"

namespace pgsim::conductor {
namespace {

// With fewer threads, a look at them all costs no more than finding those that have run.
constexpr size_t kThreadsOfALargeJob = 256;
// Another program's thread is seldom ready for long, and these tries cost less than a full look.
constexpr int kTriesForAQuietMachine = 10;

// `call` is the text of the thread's file `syscall`.
SleepingThread parseSleeper(int process, int thread, const std::string& call) {
  if (call.empty()) {
    return {process, thread, SleepingThread::kUnreadable, {}};
  }
  char* next = nullptr;
  SleepingThread sleeper{process, thread, std::strtol(call.c_str(), &next, 10), {}};
  for (uint64_t& argument : sleeper.arguments) {
    argument = std::strtoull(next, &next, 16);
  }
  return sleeper;
}

// Fills in `sleeper`, and returns the thread's state.
char readThread(SleepingThread& sleeper, const std::string& call) {
  if (call.starts_with("running")) {
    return 'R';
  }
  sleeper = parseSleeper(sleeper.process, sleeper.thread, call);
  // Most threads wait on a futex. That is always a sleep, unless the whole process is stopped.
  const bool onFutex = sleeper.thread != sleeper.process && sleeper.call == SYS_futex;
  return onFutex ? 'S' : stateOf(threadPath(sleeper.process, sleeper.thread));
}

char readThread(SleepingThread& sleeper) {
  return readThread(sleeper, readFile(threadPath(sleeper.process, sleeper.thread) + "/syscall"));
}

Nanoseconds cpuTimeIn(KeptFile& schedule) { return std::atoll(schedule.read().c_str()); }

// The fourth field counts the whole machine's threads that run or are ready to.
bool onlyThisThreadIsReady() { return readFile("/proc/loadavg").find(" 1/") != std::string::npos; }

}  // namespace

// A thread that was seen asleep can be woken only by one that runs, and that would show in the CPU
// time or in a later thread's state. One that is ready but starved of a core counts as running.
std::optional<std::vector<SleepingThread>> Sleepers::all() {
  const Nanoseconds before = processes_.lastCpuTime();
  const bool isLarge = lastCount_ >= kThreadsOfALargeJob;
  // If none is ready, a thread that has not run since the last look is still in the same call.
  const bool trustsLastLooks = isLarge && onlyThisThreadIsReady();
  if (trustsLastLooks) {
    triesSinceQuiet_ = 0;
  } else if (isLarge && triesSinceQuiet_ < kTriesForAQuietMachine) {
    ++triesSinceQuiet_;
    return std::nullopt;
  }
  std::map<int, Look> looks;
  std::vector<SleepingThread> sleepers;
  for (const int process : processes_.ids()) {
    auto look = trustsLastLooks ? lookAgainAt(process) : std::nullopt;
    if (!look && !(look = lookAt(process, isLarge))) {
      return std::nullopt;
    }
    for (const Seen& seen : look->threads) {
      sleepers.push_back(seen.sleeper);
    }
    looks.emplace(process, std::move(*look));
  }
  if (!processes_.rootSleeps() || processes_.cpuTime() != before) {
    return std::nullopt;
  }
  lastLooks_ = std::move(looks);
  lastCount_ = sleepers.size();
  lastCpuTime_ = before;
  return sleepers;
}

bool Sleepers::stillSleep(const std::vector<SleepingThread>& sleepers) {
  const auto sleeps = [](const SleepingThread& sleeper) {
    return kindOfCall(sleeper) == CallKind::Inside || one(sleeper.process, sleeper.thread);
  };
  return std::ranges::all_of(sleepers, sleeps) && processes_.cpuTime() == lastCpuTime_;
}

std::optional<SleepingThread> Sleepers::one(int process, int thread) {
  SleepingThread sleeper{process, thread, 0, {}};
  return readThread(sleeper) == 'R' ? std::nullopt : std::optional(sleeper);
}

// Empty if one of its threads is awake.
std::optional<Sleepers::Look> Sleepers::lookAt(int process, bool isLarge) const {
  Look look{{}, processes_.lastCpuTimeOf(process)};
  for (const int thread : numberedEntries(procPath(process) + "/task")) {
    SleepingThread sleeper{process, thread, 0, {}};
    const char state = readThread(sleeper);
    if (state == 'T') {
      return Look{{}, look.cpuTime};
    }
    if (state == 'Z') {
      continue;
    }
    if (state != 'S') {
      return std::nullopt;
    }
    Seen& seen = look.threads.emplace_back(Seen{sleeper});
    if (isLarge && (sleeper.call != SYS_futex || hasTimeLimit(sleeper))) {
      seen.files = std::make_shared<Files>(threadPath(process, thread));
      seen.cpuTime = cpuTimeIn(seen.files->schedule);
    }
  }
  return look;
}

// Empty unless the threads that wake by themselves account for all the CPU time since the last
// look, and sleep again.
std::optional<Sleepers::Look> Sleepers::lookAgainAt(int process) const {
  const auto last = lastLooks_.find(process);
  if (last == lastLooks_.end()) {
    return std::nullopt;
  }
  Look look = last->second;
  const Nanoseconds cpuTime = processes_.lastCpuTimeOf(process);
  for (Seen& seen : look.threads) {
    if (!seen.files || look.cpuTime == cpuTime) {
      continue;
    }
    const Nanoseconds used = cpuTimeIn(seen.files->schedule) - seen.cpuTime;
    if (used < 0 || (used > 0 && readThread(seen.sleeper, seen.files->call.read()) != 'S')) {
      return std::nullopt;
    }
    seen.cpuTime += used;
    look.cpuTime += used;
  }
  return look.cpuTime == cpuTime ? std::optional(std::move(look)) : std::nullopt;
}

}  // namespace pgsim::conductor
