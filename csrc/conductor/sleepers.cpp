#include "conductor/sleepers.h"

#include <sys/syscall.h>

#include <algorithm>
#include <cstdlib>

#include "conductor/calls.h"

namespace pgsim::conductor {
namespace {

// With fewer threads, a look at them all costs no more than finding those that have run.
constexpr size_t kThreadsOfALargeJob = 256;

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
char readThread(SleepingThread& sleeper) {
  const std::string folder = threadPath(sleeper.process, sleeper.thread);
  const std::string call = readFile(folder + "/syscall");
  if (call.starts_with("running")) {
    return 'R';
  }
  sleeper = parseSleeper(sleeper.process, sleeper.thread, call);
  // Most threads wait on a futex. That is always a sleep, unless the whole process is stopped.
  return sleeper.thread != sleeper.process && sleeper.call == SYS_futex ? 'S' : stateOf(folder);
}

Nanoseconds cpuTimeOfThread(const SleepingThread& sleeper) {
  return std::atoll(readFile(threadPath(sleeper.process, sleeper.thread) + "/schedstat").c_str());
}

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
    const bool isTimed = isLarge && (sleeper.call != SYS_futex || hasTimeLimit(sleeper));
    look.threads.push_back(
        {sleeper, isTimed ? std::optional(cpuTimeOfThread(sleeper)) : std::nullopt});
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
    if (!seen.cpuTime || look.cpuTime == cpuTime) {
      continue;
    }
    const Nanoseconds used = cpuTimeOfThread(seen.sleeper) - *seen.cpuTime;
    if (used < 0 || (used > 0 && readThread(seen.sleeper) != 'S')) {
      return std::nullopt;
    }
    *seen.cpuTime += used;
    look.cpuTime += used;
  }
  return look.cpuTime == cpuTime ? std::optional(std::move(look)) : std::nullopt;
}

}  // namespace pgsim::conductor
