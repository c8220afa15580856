// Which starts and ends of processes are progress, besides those of ranks that join a group.
#pragma once

#include "conductor/ranks.h"

namespace pgsim::conductor {

// While a rank lives, only ranks count. At other times the job is in a stage such as preparing data
// or in a loop such as `while ...; do sleep 5; done`. A stage runs new commands, or computes.
class Stages {
 public:
  // Returns whether there was progress since the last call. `stall` is how long there was none.
  bool advance(const Processes& processes, const Ranks& ranks, Nanoseconds stall);
  // After progress of another kind, every command is new again.
  void forget() { runs_.clear(); }
  // Whether a command that is running has been run again and again.
  bool isLooping() const;

 private:
  struct Running {
    std::string command;
    Nanoseconds cpu = 0;
  };
  struct Runs {
    int starts = 0;
    int ends = 0;
  };

  std::map<int, Running> running_;
  std::map<std::string, Runs> runs_;
};

}  // namespace pgsim::conductor
