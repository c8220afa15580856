// Preloaded into every process of a job. A launcher reaps its ranks, so only it sees how they
// ended: this copies what its wait calls return into the job's event log.
#include <dlfcn.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "preload/process/job_log.h"

namespace {

decltype(&wait4) nextWait4;
decltype(&waitpid) nextWaitpid;
decltype(&waitid) nextWaitid;

// Another library's constructor may wait for a child before this one has run.
__attribute__((constructor)) void prepare() {
  if (nextWaitid != nullptr) {
    return;
  }
  nextWait4 = reinterpret_cast<decltype(&wait4)>(dlsym(RTLD_NEXT, "wait4"));
  nextWaitpid = reinterpret_cast<decltype(&waitpid)>(dlsym(RTLD_NEXT, "waitpid"));
  nextWaitid = reinterpret_cast<decltype(&waitid)>(dlsym(RTLD_NEXT, "waitid"));
}

// `returnCode` is an exit code, or a signal's number negated.
void logExit(pid_t pid, int returnCode) {
  pgsim::preload::logEvent(pid, pgsim::events::kExit, returnCode);
}

pid_t passOn(pid_t pid, int status, int* callersStatus) {
  if (pid > 0 && (WIFEXITED(status) || WIFSIGNALED(status))) {
    logExit(pid, WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status));
  }
  if (pid > 0 && callersStatus != nullptr) {
    *callersStatus = status;
  }
  return pid;
}

}  // namespace

extern "C" {

pid_t wait4(pid_t pid, int* callersStatus, int options, rusage* usage) noexcept {
  prepare();
  int status = 0;
  const pid_t ended = nextWait4(pid, &status, options, usage);
  return passOn(ended, status, callersStatus);
}

pid_t wait3(int* status, int options, rusage* usage) noexcept {
  return wait4(-1, status, options, usage);
}

pid_t waitpid(pid_t pid, int* callersStatus, int options) {
  prepare();
  int status = 0;
  const pid_t ended = nextWaitpid(pid, &status, options);
  return passOn(ended, status, callersStatus);
}

pid_t wait(int* status) { return waitpid(-1, status, 0); }

int waitid(idtype_t type, id_t id, siginfo_t* info, int options) {
  prepare();
  const int result = nextWaitid(type, id, info, options);
  if (result == 0 && info != nullptr && info->si_pid > 0) {
    if (info->si_code == CLD_EXITED) {
      logExit(info->si_pid, info->si_status);
    } else if (info->si_code == CLD_KILLED || info->si_code == CLD_DUMPED) {
      logExit(info->si_pid, -info->si_status);
    }
  }
  return result;
}
}
