// Runs on a thread of the supervisor. It leaps the job's clock while nothing in the job can run,
// and notices when the job makes no progress. pgsim/job/clock.py is the other side.
#include <utility>

#include "conductor/file_clock.h"
#include "conductor/holds.h"
#include "conductor/leap.h"
#include "conductor/real_time.h"
#include "conductor/sleepers.h"
#include "conductor/stack_schedule.h"
#include "conductor/stages.h"
#include "core/record/job.h"

namespace pgsim::conductor {
namespace {

constexpr Nanoseconds kLongestLeap = 2 * kSecond;
// Real time after work, for what the kernel still has in flight between two processes.
constexpr Nanoseconds kSettle = 20 * kMillisecond;
// Real time after work at which polls start to be held, and between their turns from then on.
constexpr Nanoseconds kCalm = 100 * kMillisecond;
constexpr Nanoseconds kHeldPollInterval = 30 * kMillisecond;
// A cluster has hundreds of threads, and a look at them all has to fit between two turns.
constexpr Nanoseconds kHeldUpkeepInterval = 250 * kMillisecond;
constexpr Nanoseconds kShortestPause = kMillisecond / 20;
constexpr Nanoseconds kPauseOfSecondLooks = kMillisecond / 2;
constexpr Nanoseconds kLongestPause = 10 * kMillisecond;
constexpr Nanoseconds kRefreshInterval = 200 * kMillisecond;
// More than this between two leaps, plus a little for each thread, is more than polling.
constexpr Nanoseconds kCpuOfWork = 30 * kMillisecond;
// Real time with no leap and no progress, after which the user is told who is running.
constexpr Nanoseconds kLongWork = 20 * kSecond;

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
  Conductor(ClockPage& page, const char* jobFolder, int root, Tell tell)
      : page_(page), job_(jobFolder), tell_(tell), processes_(root), ranks_(jobFolder) {}

  ~Conductor() { page_.holdsPolls = false; }

  // Returns true if the job has hung, and false once `stop` is set.
  bool run(bool skips, Nanoseconds deadline, const std::atomic<int32_t>& stop) {
    for (Nanoseconds pause = kLongestPause; stop == 0;) {
      bool isBusy = observe();
      // A thread that polls faster than this loop has always run since the last look.
      if (skips && isBusy && pause >= kPauseOfSecondLooks && realNow() - realLastWork_ >= kSettle) {
        realSleep(kShortestPause);
        isBusy = observe();
      }
      if (now() - lastProgress_ >= deadline) {
        logWaits(skips);
        return true;
      }
      const bool leapt = skips && !isBusy && tryLeap(deadline);
      if (stackSchedule_.takeTurn(now() - lastProgress_, leapt, ranks_.byProcess().size())) {
        ranks_.askForStacks();
      }
      if (skips && isBusy) {
        tellOfLongWork();
      }
      page_.holdsPolls = skips && realNow() - realLastWork_ >= kCalm;
      const auto takeTurn = [&](Nanoseconds& last, Nanoseconds interval) {
        const bool isDue = leapt || !page_.holdsPolls || realNow() - last >= interval;
        last = isDue ? realNow() : last;
        return isDue;
      };
      const Nanoseconds nextDue = nudgeLateThreads(takeTurn(realLastPolls_, kHeldPollInterval),
                                                   takeTurn(realLastUpkeep_, kHeldUpkeepInterval));
      pause = leapt ? kShortestPause : std::min(pause + pause / 4, kLongestPause);
      realSleep(std::min(pause, nextDue - now()));
    }
    return false;
  }

  // Says what the job may have been waiting for in vain, when it has ended or hung.
  void tellDoubts() {
    if (progress_.take() || !hasLeaptSinceTraining_) {
      return;
    }
    const auto tell = [&](News kind, const std::string& what) {
      tell_(kind, ("time was skipped while " + what +
                   ". If that was for something outside the job, use --clock real")
                      .c_str());
    };
    if (page_.missingFile[0] != '\0') {
      tell(News::Remark, std::string("the job polled for ") + page_.missingFile);
    } else if (!holds_.doubt.empty()) {
      tell(News::Doubt, holds_.doubt);
    }
  }

 private:
  Nanoseconds now() const { return realNow() + page_.offset; }
  std::span<WaitSlot> slots() const {
    return {page_.slots, static_cast<size_t>(page_.slotsEverUsed)};
  }

  // Returns whether the job has run too lately for a leap.
  bool observe() {
    const Nanoseconds real = realNow();
    if (real - lastRefresh_ >= kRefreshInterval) {
      refresh();
    }
    const Nanoseconds cpu = processes_.cpuTime();
    if (progress_.take()) {
      noteTraining();
    }
    const Nanoseconds allowance =
        kCpuOfWork + static_cast<Nanoseconds>(slots().size()) * kMillisecond;
    // The work of a monitor beside the ranks starts none of their deadlines.
    if (activity_.take() || cpuOfRanks(cpu) - cpuOfRanksAtRest_ > allowance) {
      noteWork();
      noteRest(cpu);
    } else if (cpu - cpuAtRest_ > allowance) {
      noteEvent();
      cpuAtRest_ = cpu;
    }
    // A look at every thread is costly, so it waits until none seems to run.
    return (std::exchange(lastCpu_, cpu) != cpu) | (real - realLastWork_ < kSettle);
  }

  // While there are none, that of the whole job.
  Nanoseconds cpuOfRanks(Nanoseconds cpuOfJob) const {
    Nanoseconds total = 0;
    for (const auto& [process, rank] : ranks_.byProcess()) {
      total += processes_.lastCpuTimeOf(process);
    }
    return ranks_.byProcess().empty() ? cpuOfJob : total;
  }

  void noteRest(Nanoseconds cpu) {
    cpuAtRest_ = cpu;
    cpuOfRanksAtRest_ = cpuOfRanks(cpu);
  }

  // Each of these four includes the next. What the job waited for before it trained has come.
  void noteTraining() {
    stages_.forget();
    holds_.doubt.clear();
    page_.missingFile[0] = '\0';
    hasLeaptSinceTraining_ = false;
    noteProgress();
  }

  void noteProgress() {
    lastProgress_ = now();
    realLastAdvance_ = realNow();
    ++page_.progress;
    stackSchedule_.restart();
    noteWork();
  }

  void noteWork() {
    lastWork_ = now();
    noteEvent();
  }

  void noteEvent() {
    realLastWork_ = realNow();
    hasEvent_ = true;
    holds_.noteWork();
  }

  void refresh() {
    if (ranks_.readLog()) {
      noteTraining();
    }
    if (processes_.refresh()) {
      noteEvent();
    }
    if (ranks_.dropEnded(processes_) | stages_.advance(processes_, ranks_, now() - lastProgress_)) {
      noteProgress();
    }
    if (realNow() - lastRefresh_ >= kRefreshInterval) {
      lastRefresh_ = realNow();
      for (WaitSlot& slot : slots()) {
        if (slot.thread != 0 && access(procPath(slot.thread).c_str(), F_OK) != 0) {
          slot.deadline = 0;
          slot.thread = 0;
        }
      }
    }
  }

  bool tryLeap(Nanoseconds deadline) {
    const auto sleepers = sleepers_.all();
    if (!sleepers) {
      return false;
    }
    // Last, as a process that has just started would otherwise be missed.
    refresh();
    if (observe()) {
      return false;
    }
    realLastAdvance_ = realNow();
    if (exactWaitsEnded_.take() | std::exchange(hasEvent_, false)) {
      lastEvent_ = now();
    }
    const auto waits = waitsOf(*sleepers);
    // What a thread waited for looks harmless once an outsider has answered, and so woken it.
    if (!waits || !sleepers_.stillSleep(*sleepers)) {
      return false;
    }
    if (page_.fileTimes.isFull()) {
      holds_.tellOnce(News::Note, "time stays real from here on, as the record of leaps is full");
      return false;
    }
    const int64_t limitOfJob = leapLimit_;
    const Idleness idleness{now(), lastWork_, lastEvent_,
                            limitOfJob > 0 ? std::min(limitOfJob, kLongestLeap) : kLongestLeap};
    leapTo(std::min(leapTarget(idleness, *waits), lastProgress_ + deadline));
    return true;
  }

  void leapTo(Nanoseconds target) {
    if (const Nanoseconds offset = target - realNow(); offset > page_.offset) {
      page_.fileTimes.addLeap(realNow(CLOCK_REALTIME), offset);
      page_.offset = offset;
    }
    noteRest(processes_.lastCpuTime());
    holds_.noteLeap();
    hasLeaptSinceTraining_ = true;
    if (holds_.doubt.empty() && stages_.isLooping()) {
      holds_.doubt = "the job ran one command again and again";
    }
  }

  void tellOfLongWork() {
    if (realNow() - realLastAdvance_ >= kLongWork) {
      realLastAdvance_ = realNow();
      if (const auto running = processes_.findRunningThread()) {
        holds_.noteLongWork(running->first, running->second);
      }
    }
  }

  // By thread, for those that are in a listed wait.
  std::map<int, const WaitSlot*> slotsInUse() const {
    std::map<int, const WaitSlot*> slotOf;
    for (const WaitSlot& slot : slots()) {
      if (slot.deadline != 0) {
        slotOf[slot.thread] = &slot;
      }
    }
    return slotOf;
  }

  // Empty if the clock must stay real for now.
  std::optional<std::vector<Wait>> waitsOf(const std::vector<SleepingThread>& sleepers) {
    const auto slotOf = slotsInUse();
    std::vector<Wait> waits;
    holds_.startLook();
    for (const SleepingThread& sleeper : sleepers) {
      const auto listed = slotOf.find(sleeper.thread);
      const WaitSlot* slot = listed == slotOf.end() ? nullptr : listed->second;
      if (holds_.keepsTimeReal(sleeper, slot)) {
        return std::nullopt;
      }
      // One that is due but in an endless futex waits for its condition's lock.
      if (slot != nullptr && (sleeper.call != SYS_futex || hasTimeLimit(sleeper))) {
        waits.push_back({slot->start, slot->deadline, slot->pace});
      }
    }
    return waits;
  }

  // Returns when the next of those whose timers are late will be due.
  Nanoseconds nudgeLateThreads(bool withPolls, bool withUpkeep) {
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
      const bool isPoll = mayEndLate(slot.pace);
      const bool hasTurn = slot.pace == Pace::Upkeep ? withUpkeep : withPolls;
      if (isPoll && page_.holdsPolls && (!hasTurn || deadline > time)) {
        continue;
      }
      if (deadline > time) {
        nextDue = std::min(nextDue, deadline);
      } else {
        if (!isPoll) {
          fileClock_.catchUp();
        }
        nudgedFor_[index] = deadline;
        syscall(SYS_tgkill, process, slot.thread.load(), nudgeSignal());
      }
    }
    return nextDue;
  }

  // For the report on a hung job: the one-off timers that are still running, and what else each
  // rank's main thread waits for.
  void logWaits(bool skips) {
    for (const WaitSlot& slot : slots()) {
      const Nanoseconds left = slot.deadline - now();
      if (left > 0 && slot.pace == Pace::Timer && !slot.repeats) {
        job_.log(events::kTimer, slot.process, threadName(slot.thread), left / kMillisecond);
      }
    }
    auto slotOf = slotsInUse();
    holds_.startLook();
    for (const auto& [process, rank] : ranks_.byProcess()) {
      const auto sleeper = Sleepers::one(process, process);
      if (const auto what =
              sleeper ? describeWait(*sleeper, slotOf[process], skips) : std::nullopt) {
        job_.log(events::kAwaited, process, *what);
      }
    }
  }

  std::optional<std::string> describeWait(const SleepingThread& sleeper, const WaitSlot* slot,
                                          bool skips) {
    // On a real clock, no wait is listed and no listener is known to be the job's own.
    if (!skips) {
      return hasTimeLimit(sleeper) ? std::optional("a timer, or polling") : std::nullopt;
    }
    if (const auto wait = holds_.awaitedBy(sleeper, slot);
        wait && wait->odds != OutsideWait::Odds::Possible) {
      return wait->what;
    }
    const bool polls =
        slot != nullptr && slot->retries > 0 && (slot->pace != Pace::Timer || slot->repeats);
    return polls ? std::optional("something that it polls") : std::nullopt;
  }

  ClockPage& page_;
  Job job_;
  const Tell tell_;
  Processes processes_;
  Sleepers sleepers_{processes_};
  Ranks ranks_;
  Stages stages_;
  StackSchedule stackSchedule_;
  Holds holds_{page_, processes_, ranks_, tell_};
  FileClock fileClock_{page_};
  Changes<Counter> progress_{job_.counter(counters::kProgress)};
  Changes<Counter> activity_{job_.counter(counters::kActivity)};
  Changes<std::atomic<uint32_t>> exactWaitsEnded_{page_.exactWaitsEnded};
  const Counter& leapLimit_ = job_.counter(counters::kLongestLeap);

  Nanoseconds lastProgress_ = now();
  Nanoseconds lastWork_ = now();
  Nanoseconds lastEvent_ = now();
  bool hasEvent_ = false;
  bool hasLeaptSinceTraining_ = false;
  Nanoseconds realLastAdvance_ = realNow();  // When the job last made progress, or was all asleep.
  Nanoseconds realLastWork_ = realNow();
  Nanoseconds realLastPolls_ = 0;
  Nanoseconds realLastUpkeep_ = 0;
  Nanoseconds lastRefresh_ = 0;
  Nanoseconds cpuAtRest_ = 0;
  Nanoseconds cpuOfRanksAtRest_ = 0;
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
  if (page->offset > 0) {
    page->fileTimes.addLeap(conductor::realNow(CLOCK_REALTIME), page->offset);
  }
}

// Returns 1 if the job hung, and 0 once `*stop` is set.
int pgsim_conduct(ClockPage* page, const char* jobFolder, int root, bool skips,
                  Nanoseconds deadline, const std::atomic<int32_t>* stop, conductor::Tell tell) {
  conductor::Conductor conductor(*page, jobFolder, root, tell);
  const bool hung = conductor.run(skips, deadline, *stop);
  conductor.tellDoubts();
  return hung;
}
}
