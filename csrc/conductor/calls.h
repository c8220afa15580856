// What the system call of a sleeping thread says about its wait.
#pragma once

#include "conductor/processes.h"

namespace pgsim::conductor {

enum class CallKind {
  Unknown,  // It may have a limit of its own, or be ended from outside the job.
  Inside,   // A sleep, or a wait for another thread or for a child.
  Signal,
  Lock,
  Open,
  Receive,
  Send,
  Descriptors,
};

CallKind kindOfCall(const SleepingThread& sleeper);
// Whether an argument makes it end by itself, on the kernel's clock.
bool hasTimeLimit(const SleepingThread& sleeper);
std::vector<int> descriptorsAwaitedBy(const SleepingThread& sleeper);
std::vector<int> membersOfEpoll(int process, int set);
std::string pathOpenedBy(const SleepingThread& sleeper);

}  // namespace pgsim::conductor
