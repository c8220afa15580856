// A parked thread in each rank, which logs the rank's Python stacks when the conductor nudges it.
//
// No thread of the job gets a signal, and the GIL is not needed. Python's frames can change while
// they are read, so a short-lived process that shares the rank's memory reads them. If it follows a
// stale pointer, it dies alone.
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "core/record/event_log.h"
#include "preload/time/timed_wait.h"

namespace pgsim::preload {
namespace {

constexpr off_t kMaxStackBytes = 12 << 10;

struct {
  pid_t rank;  // The process that has the thread, as a forked child has none.
  int dumpSignal;
  int dumpFile;
  char logPath[PATH_MAX];
  char text[kMaxStackBytes + 1];
  char lastText[kMaxStackBytes + 1];
  char line[EventLine::roomFor(kMaxStackBytes)];
  alignas(64) char readerStack[128 << 10];
} sampler;

// Runs faulthandler's handler, and returns whether it wrote anything.
bool dumpStacks() {
  struct sigaction dump{};
  PGSIM_NEXT(sigaction)(sampler.dumpSignal, nullptr, &dump);
  const int file = memfd_create("pgsim-stacks", 0);
  if (dump.sa_handler == SIG_DFL || dump.sa_handler == SIG_IGN ||
      dup2(file, sampler.dumpFile) < 0) {
    return false;
  }
  dump.sa_handler(sampler.dumpSignal);
  // The main thread comes last, so the end matters most.
  const off_t start = std::max<off_t>(lseek(file, 0, SEEK_END) - kMaxStackBytes, 0);
  const ssize_t length = pread(file, sampler.text, kMaxStackBytes, start);
  sampler.text[std::max<ssize_t>(length, 0)] = '\0';
  if (const char* whole = start == 0 ? nullptr : std::strstr(sampler.text, "\nThread ")) {
    std::memmove(sampler.text, whole + 1, std::strlen(whole));
  }
  return length > 0;
}

// It has its own copies of the rank's descriptors and signal handlers.
int readStacks(void*) {
  struct sigaction leave{};
  leave.sa_handler = _exit;
  for (const int crash : {SIGSEGV, SIGBUS, SIGABRT}) {
    PGSIM_NEXT(sigaction)(crash, &leave, nullptr);
    sigaddset(&leave.sa_mask, crash);
  }
  PGSIM_NEXT(sigprocmask)(SIG_UNBLOCK, &leave.sa_mask, nullptr);
  // Stacks must never be what fills the log.
  struct stat log{};
  const bool hasRoom = stat(sampler.logPath, &log) == 0 && log.st_size < kMaxEventLogBytes / 2;
  if (hasRoom && dumpStacks() && std::strcmp(sampler.text, sampler.lastText) != 0) {
    std::strcpy(sampler.lastText, sampler.text);
    EventLine(sampler.line, sampler.rank, simulatedNow(), events::kStack, sampler.text)
        .appendTo(sampler.logPath);
  }
  return 0;
}

void* serveStacks(void*) {
  pthread_setname_np(pthread_self(), kStacksThread);
  sigset_t nudge;
  sigemptyset(&nudge);
  sigaddset(&nudge, nudgeSignal());
  while (true) {
    if (PGSIM_NEXT(sigtimedwait)(&nudge, nullptr, nullptr) < 0) {
      continue;
    }
    // With no exit signal, the rank's own waits for children never see it.
    const pid_t reader =
        clone(readStacks, std::end(sampler.readerStack), CLONE_VM | CLONE_VFORK, nullptr);
    if (reader > 0) {
      syscall(SYS_wait4, reader, nullptr, __WCLONE, nullptr);
    }
  }
}

}  // namespace
}  // namespace pgsim::preload

// faulthandler has been registered for `dumpSignal`, and writes to `dumpFile`.
extern "C" void pgsim_serve_stacks(const char* logPath, int dumpSignal, int dumpFile) {
  using namespace pgsim::preload;
  if (sampler.rank == getpid()) {
    return;
  }
  sampler.rank = getpid();
  sampler.dumpSignal = dumpSignal;
  sampler.dumpFile = dumpFile;
  sampler.lastText[0] = '\0';
  std::snprintf(sampler.logPath, sizeof sampler.logPath, "%s", logPath);
  sigset_t all, previous;
  sigfillset(&all);
  PGSIM_NEXT(pthread_sigmask)(SIG_BLOCK, &all, &previous);
  pthread_t thread;
  pthread_create(&thread, nullptr, serveStacks, nullptr);
  PGSIM_NEXT(pthread_sigmask)(SIG_SETMASK, &previous, nullptr);
}
