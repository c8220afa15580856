// A process that a signal ends cannot say who sent it, so the sender logs it.
#include <unistd.h>

#include <csignal>

#include "preload/process/job_log.h"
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

}  // namespace

extern "C" {

int kill(pid_t target, int number) noexcept {
  logSignal(target, number);
  return PGSIM_NEXT(kill)(target, number);
}

int killpg(pid_t group, int number) noexcept {
  logSignal(-group, number);
  return PGSIM_NEXT(killpg)(group, number);
}
}
