// Whether every thread of the job sleeps, and in what.
#pragma once

#include <memory>

#include "conductor/kept_file.h"
#include "conductor/processes.h"

namespace pgsim::conductor {

class Sleepers {
 public:
  explicit Sleepers(Processes& processes) : processes_(processes) {}

  // Empty unless all have slept since the processes' CPU time was last read. Those that a signal
  // has stopped are left out.
  std::optional<std::vector<SleepingThread>> all();
  // Whether none has run since `all` gave them, and none has been woken from outside the job.
  bool stillSleep(const std::vector<SleepingThread>& sleepers);
  // Empty if it is not asleep.
  static std::optional<SleepingThread> one(int process, int thread);

 private:
  struct Files {
    explicit Files(const std::string& folder)
        : call(folder + "/syscall"), schedule(folder + "/schedstat") {}

    KeptFile call;
    KeptFile schedule;
  };
  struct Seen {
    SleepingThread sleeper;
    // Kept for those that wake by themselves. The others run only when another thread wakes them.
    std::shared_ptr<Files> files = nullptr;
    Nanoseconds cpuTime = 0;
  };
  struct Look {
    std::vector<Seen> threads;
    Nanoseconds cpuTime = 0;  // Of the process.
  };

  std::optional<Look> lookAt(int process, bool isLarge) const;
  std::optional<Look> lookAgainAt(int process) const;

  Processes& processes_;
  std::map<int, Look> lastLooks_;
  size_t lastCount_ = 0;
  int triesSinceQuiet_ = 0;
  Nanoseconds lastCpuTime_ = 0;
};

}  // namespace pgsim::conductor
