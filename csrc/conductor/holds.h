// Decides which waits keep time real, and tells the user about them.
#pragma once

#include "conductor/outside.h"
#include "conductor/ranks.h"

namespace pgsim::conductor {

// pgsim/job/clock.py has the same kinds.
enum class News : int32_t {
  Passing,  // For the terminal alone.
  Note,     // For the terminal and the report.
  Doubt,    // For the report, if the job does not succeed.
  Remark,   // For the report.
};
using Tell = void (*)(News kind, const char* text);

class Holds {
 public:
  Holds(const ClockPage& page, const Processes& processes, const Ranks& ranks, Tell tell)
      : ranks_(ranks), tell_(tell), outside_(page, processes) {}

  // `slot` is null unless the thread is in a listed wait.
  bool keepsTimeReal(const SleepingThread& sleeper, const WaitSlot* slot);
  std::optional<OutsideWait> awaitedBy(const SleepingThread& sleeper, const WaitSlot* slot);

  void startLook() { outside_.startLook(); }
  void noteWork() { outside_.forget(); }
  void noteLeap() { heldFor_ = 0; }
  void noteLongWork(int process, int thread);
  // Each text is told once, and only so many in a run.
  void tellOnce(News kind, const std::string& text);

  // Why the leaps since the job last got on with its work may have been wrong. Empty if they
  // cannot have been.
  std::string doubt;

 private:
  std::string describe(int process, int thread) const;
  // Whether the job cannot get on without this thread, unlike that of a metrics server.
  bool isForeground(const SleepingThread& sleeper) const;
  void hold(const SleepingThread& sleeper, const OutsideWait& wait, bool usesGrace);
  void doubtPolling(const SleepingThread& sleeper, const WaitSlot& slot);

  const Ranks& ranks_;
  const Tell tell_;
  Outside outside_;
  std::set<std::string> told_;
  // All three are in real time.
  Nanoseconds lastHold_ = 0;
  Nanoseconds heldFor_ = 0;
  Nanoseconds graceUsed_ = 0;
};

}  // namespace pgsim::conductor
