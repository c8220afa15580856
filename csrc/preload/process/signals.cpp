// A process that a signal ends cannot say who sent it, so the sender logs it.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "preload/process/job_log.h"
#include "preload/time/callers.h"
#include "preload/time/timed_wait.h"

namespace {

constexpr int kMaxSignalsLogged = 8192;

// A negative target is a process group.
void logSignal(pid_t target, int number) {
  static std::atomic<int> logged{0};
  if (number != 0 && *pgsim::preload::eventLogPath() != '\0' && logged < kMaxSignalsLogged) {
    ++logged;
    pgsim::preload::logEvent(getpid(), pgsim::events::kSignal, target == 0 ? -getpgrp() : target,
                             number);
  }
}

// It does what ignoring SIGCHLD does, but through a call that logs each end.
void reapChildren(int) {
  const int savedErrno = errno;
  while (waitpid(-1, nullptr, WNOHANG) > 0) {
  }
  pgsim::preload::passOverInterruption();
  errno = savedErrno;
}

}  // namespace

extern "C" {

sighandler_t signal(int number, sighandler_t handler) noexcept {
  using namespace pgsim::preload;
  if (number == pgsim::nudgeSignal() && clockIsShared()) {
    return SIG_DFL;  // As in sigaction, a program has no use for this one.
  }
  // The kernel would discard the ends of Ray's workers unseen.
  const bool ignoresWorkers = number == SIGCHLD && handler == SIG_IGN &&
                              authorOf(__builtin_return_address(0)) == Author::Cluster;
  return PGSIM_NEXT(signal)(number, ignoresWorkers ? reapChildren : handler);
}

int kill(pid_t target, int number) noexcept {
  logSignal(target, number);
  return PGSIM_NEXT(kill)(target, number);
}

int killpg(pid_t group, int number) noexcept {
  logSignal(-group, number);
  return PGSIM_NEXT(killpg)(group, number);
}
}
