// Runs on a thread of the supervisor. It leaps the job's clock while nothing in the job can run,
// and notices when the job makes no progress. pgsim/job/clock.py is the other side.
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <utility>

#include "conductor/leap.h"
#include "conductor/outside.h"
#include "conductor/ranks.h"
#include "conductor/stack_schedule.h"
#include "core/job.h"

namespace pgsim::conductor {
namespace {

constexpr Nanoseconds kLongestLeap = 2 * kSecond;
// Real time after work, for what the kernel still has in flight between two processes.
constexpr Nanoseconds kSettle = 20 * kMillisecond;
// Real time after work at which polls start to be held, and between their turns from then on.
constexpr Nanoseconds kCalm = 100 * kMillisecond;
constexpr Nanoseconds kHeldPollInterval = 30 * kMillisecond;
constexpr Nanoseconds kShortestPause = kMillisecond / 20;
constexpr Nanoseconds kLongestPause = 10 * kMillisecond;
constexpr Nanoseconds kRefreshInterval = 200 * kMillisecond;
// More than this between two leaps, plus a little for each thread, is more than polling.
constexpr Nanoseconds kCpuOfWork = 30 * kMillisecond;

// Both go round libc, as the supervisor may itself be part of a job.
Nanoseconds realNow() {
  timespec time{};
  syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

void realSleep(Nanoseconds duration) {
  const timespec time{0, std::max<Nanoseconds>(duration, 0)};
  syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &time, nullptr);
}

// Reports each change of a counter once.
template <class Counter>
class Changes {
 public:
  explicit Changes(const Counter& counter) : counter_(counter) {}
  bool take() {
    const int64_t value = counter_;
    return std::exchange(seen_, value) != value;
  }

 private:
  const Counter& counter_;
  int64_t seen_ = 0;
};

class Conductor {
 public:
  Conductor(ClockPage& page, Job& job, const char* jobFolder, int root)
      : page_(page), job_(job), processes_(root), ranks_(jobFolder) {}

  ~Conductor() { page_.holdsPolls = false; }

  // Returns true if the job has hung, and false once `stop` is set.
  bool run(bool skips, Nanoseconds deadline, const std::atomic<int32_t>& stop) {
    for (Nanoseconds pause = kLongestPause; stop == 0;) {
      const bool isBusy = observe();
      if (now() - lastProgress_ >= deadline) {
        logWaits();
        return true;
      }
      const bool leapt = skips && !isBusy && tryLeap(lastProgress_ + deadline);
      if (stackSchedule_.takeTurn(now() - lastProgress_, leapt, ranks_.byProcess().size())) {
        ranks_.askForStacks();
      }
      page_.holdsPolls = skips && realNow() - realLastWork_ >= kCalm;
      const bool withPolls =
          leapt || !page_.holdsPolls || realNow() - realLastPolls_ >= kHeldPollInterval;
      const Nanoseconds nextDue = nudgeLateThreads(withPolls);
      if (withPolls) {
        realLastPolls_ = realNow();
      }
      pause = leapt ? kShortestPause : std::min(pause + pause / 4, kLongestPause);
      realSleep(std::min(pause, nextDue - now()));
    }
    return false;
  }

 private:
  Nanoseconds now() const { return realNow() + page_.offset; }
  std::span<WaitSlot> slots() const {
    return {page_.slots, static_cast<size_t>(page_.slotsEverUsed)};
  }

  // Returns whether the job has run too lately for a leap.
  bool observe() {
    const Nanoseconds real = realNow();
    bool progressed = progress_.take();
    if (real - lastRefresh_ >= kRefreshInterval) {
      progressed |= refresh();
    }
    const Nanoseconds cpu = processes_.cpuTime();
    const Nanoseconds allowance =
        kCpuOfWork + static_cast<Nanoseconds>(slots().size()) * kMillisecond;
    if (progressed) {
      noteProgress();
    }
    if (activity_.take() || progressed || cpu - cpuAtRest_ > allowance) {
      noteWork();
      cpuAtRest_ = cpu;
    }
    // A look at every thread is costly, so it waits until none seems to run.
    return (std::exchange(lastCpu_, cpu) != cpu) | (real - realLastWork_ < kSettle);
  }

  void noteProgress() {
    lastProgress_ = now();
    stackSchedule_.restart();
  }

  void noteWork() {
    lastWork_ = now();
    realLastWork_ = realNow();
    hasEvent_ = true;
    outside_.forget();
  }

  bool refresh() {
    ranks_.readLog();
    const bool changed = processes_.refresh();
    ranks_.dropEnded(processes_);
    if (realNow() - lastRefresh_ >= kRefreshInterval) {
      lastRefresh_ = realNow();
      for (WaitSlot& slot : slots()) {
        if (slot.thread != 0 && access(procPath(slot.thread).c_str(), F_OK) != 0) {
          slot.deadline = 0;
          slot.thread = 0;
        }
      }
    }
    return changed;
  }

  bool tryLeap(Nanoseconds limit) {
    const auto sleepers = processes_.allAsleep();
    if (!sleepers) {
      return false;
    }
    // Last, as a process that has just started would otherwise be missed.
    if (refresh()) {
      noteProgress();
      noteWork();
    }
    if (observe()) {
      return false;
    }
    if (exactWaitsEnded_.take() | std::exchange(hasEvent_, false)) {
      lastEvent_ = now();
    }
    const auto waits = waitsOf(*sleepers);
    if (!waits) {
      return false;
    }
    const int64_t limitOfJob = leapLimit_;
    const Idleness idleness{now(), lastWork_, lastEvent_,
                            limitOfJob > 0 ? std::min(limitOfJob, kLongestLeap) : kLongestLeap};
    const Nanoseconds offset = std::min(leapTarget(idleness, *waits), limit) - realNow();
    page_.offset = std::max(offset, page_.offset.load());
    cpuAtRest_ = processes_.cpuTime();
    return true;
  }

  // Empty if the clock must stay real for now.
  std::optional<std::vector<Wait>> waitsOf(const std::vector<SleepingThread>& sleepers) {
    std::map<int, const WaitSlot*> slotOf;
    for (const WaitSlot& slot : slots()) {
      slotOf[slot.thread] = &slot;
    }
    std::vector<Wait> waits;
    for (const SleepingThread& sleeper : sleepers) {
      const WaitSlot* slot = slotOf[sleeper.thread];
      const Nanoseconds deadline = slot == nullptr ? 0 : slot->deadline.load();
      if ((deadline == 0 && hasTimeLimit(sleeper)) || outside_.awaitedBy(sleeper)) {
        return std::nullopt;
      }
      // One that is due but in an endless call waits for its condition's lock.
      if (deadline != 0 && hasTimeLimit(sleeper)) {
        waits.push_back({slot->start, deadline, slot->isPoll});
      }
    }
    return waits;
  }

  // Returns when the next of those whose timers are late will be due.
  Nanoseconds nudgeLateThreads(bool withPolls) {
    const Nanoseconds time = now();
    Nanoseconds nextDue = INT64_MAX;
    nudgedFor_.resize(slots().size());
    for (size_t index = 0; index < nudgedFor_.size(); ++index) {
      const WaitSlot& slot = page_.slots[index];
      const Nanoseconds deadline = slot.deadline;
      const int process = slot.process;
      if (deadline == 0 || slot.offset == page_.offset || nudgedFor_[index] == deadline ||
          !processes_.ids().contains(process)) {
        continue;
      }
      if (slot.isPoll && page_.holdsPolls && (!withPolls || deadline > time)) {
        continue;
      }
      if (deadline > time) {
        nextDue = std::min(nextDue, deadline);
      } else {
        nudgedFor_[index] = deadline;
        syscall(SYS_tgkill, process, slot.thread.load(), nudgeSignal());
      }
    }
    return nextDue;
  }

  // The one-off timers that are still running, for the report on a hung job.
  void logWaits() {
    for (const WaitSlot& slot : slots()) {
      const Nanoseconds left = slot.deadline - now();
      if (left > 0 && !slot.isPoll && !slot.repeats) {
        const std::string name = readFile(procPath(slot.thread) + "/comm");
        job_.log("timer", {{"process", slot.process.load()},
                           {"thread", name},
                           {"milliseconds", left / kMillisecond}});
      }
    }
  }

  ClockPage& page_;
  Job& job_;
  Processes processes_;
  Ranks ranks_;
  StackSchedule stackSchedule_;
  Outside outside_{processes_};
  Changes<Job::Counter> progress_{job_.counter("progress")};
  Changes<Job::Counter> activity_{job_.counter("activity")};
  Changes<std::atomic<uint32_t>> exactWaitsEnded_{page_.exactWaitsEnded};
  const Job::Counter& leapLimit_ = job_.counter("longest_leap");

  Nanoseconds lastProgress_ = now();
  Nanoseconds lastWork_ = now();
  Nanoseconds lastEvent_ = now();
  bool hasEvent_ = false;
  Nanoseconds realLastWork_ = realNow();
  Nanoseconds realLastPolls_ = 0;
  Nanoseconds lastRefresh_ = 0;
  Nanoseconds cpuAtRest_ = 0;
  Nanoseconds lastCpu_ = 0;
  std::vector<Nanoseconds> nudgedFor_;  // By slot: the deadline of the last wait that was nudged.
};

}  // namespace
}  // namespace pgsim::conductor

using namespace pgsim;

extern "C" {

size_t pgsim_clock_page_size() { return sizeof(ClockPage); }

// Starts the job's clock at the caller's own.
void pgsim_start_clock(ClockPage* page) {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  page->offset =
      std::max<Nanoseconds>(time.tv_sec * kSecond + time.tv_nsec - conductor::realNow(), 0);
}

// Returns 1 if the job hung, and 0 once `*stop` is set.
int pgsim_conduct(ClockPage* page, const char* jobFolder, int root, bool skips,
                  Nanoseconds deadline, const std::atomic<int32_t>* stop) {
  Job job(jobFolder);
  return conductor::Conductor(*page, job, jobFolder, root).run(skips, deadline, *stop);
}
}
