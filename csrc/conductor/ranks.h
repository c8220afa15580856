// Which of the job's processes are ranks, by the event log.
#pragma once

#include <map>
#include <string>

#include "conductor/processes.h"
#include "core/base/descriptor.h"

namespace pgsim::conductor {

class Ranks {
 public:
  struct Rank {
    int number = 0;
    bool hasJoined = false;  // Or else only its launcher says that it is a rank.
    int stacksThread = 0;
  };

  explicit Ranks(const std::string& jobFolder);

  // Returns whether a process has begun to join a group for the first time.
  bool readLog();
  // Returns whether one that had joined a group has ended. `processes` is newer than the log.
  bool dropEnded(const Processes& processes);
  const std::map<int, Rank>& byProcess() const { return byProcess_; }

  // Each then logs its own, and counts as running until it has.
  void askForStacks();

 private:
  const Descriptor log_;
  std::string unfinishedLine_;
  std::map<int, Rank> byProcess_;
};

}  // namespace pgsim::conductor
