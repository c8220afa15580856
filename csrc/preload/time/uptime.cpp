// /proc gives the machine's uptime and each process's start. A program that opens one of those
// files after a leap gets a copy in the job's time.
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "preload/time/timed_wait.h"

using namespace pgsim;
using namespace pgsim::preload;

namespace {

// Where the file has the whole part of its time, and how far that lags in its own unit.
struct Lag {
  const char* number = nullptr;
  long long amount = 0;
};

Lag lagOfStart(const char* text) {
  constexpr int kFieldsAfterName = 20;
  const char* space = std::strrchr(text, ')');
  for (int field = 0; field < kFieldsAfterName && space != nullptr; ++field) {
    space = std::strchr(space + 1, ' ');
  }
  if (space == nullptr) {
    return {};
  }
  // The start is rounded down to a tick. Leaps may come just before it, but not just after it.
  const Nanoseconds tick = kSecond / sysconf(_SC_CLK_TCK);
  const Nanoseconds boot = realTime(CLOCK_REALTIME) - realTime(CLOCK_BOOTTIME);
  const Nanoseconds start = boot + (std::atoll(space) + 1) * tick;
  return {space + 1, (clockPage().fileTimes.toJobTime(start) - start) / tick};
}

// If `file` is one of the two, and lags, its number comes to stand for the copy.
int inJobTime(int file, const char* path) {
  if (file < 0 || std::strncmp(path, "/proc/", 6) != 0 || clockOffset() == 0) {
    return file;
  }
  const bool isUptime = std::strcmp(path, "/proc/uptime") == 0;
  char text[2048] = {};
  if ((!isUptime && fnmatch("/proc/?*/stat", path, FNM_PATHNAME) != 0) ||
      pread(file, text, sizeof text - 1, 0) <= 0) {
    return file;
  }
  // The uptime is rounded up, so that no process seems to start in the future.
  const Lag lag = isUptime ? Lag{text, (clockOffset() + kSecond - 1) / kSecond} : lagOfStart(text);
  if (const int copy = lag.amount == 0 ? -1 : memfd_create("pgsim-proc", MFD_CLOEXEC); copy >= 0) {
    char* rest = nullptr;
    const long long time = std::strtoll(lag.number, &rest, 10) + lag.amount;
    dprintf(copy, "%.*s%lld%s", static_cast<int>(lag.number - text), text, time, rest);
    lseek(copy, 0, SEEK_SET);
    dup3(copy, file, (fcntl(file, F_GETFD) & FD_CLOEXEC) != 0 ? O_CLOEXEC : 0);
    close(copy);
  }
  return file;
}

FILE* inJobTime(FILE* stream, const char* path) {
  if (stream != nullptr) {
    inJobTime(fileno(stream), path);
  }
  return stream;
}

}  // namespace

#define PGSIM_OPEN(bits)                                                     \
  int open##bits(const char* path, int flags, ...) {                         \
    va_list rest;                                                            \
    va_start(rest, flags);                                                   \
    const mode_t mode = __OPEN_NEEDS_MODE(flags) ? va_arg(rest, mode_t) : 0; \
    va_end(rest);                                                            \
    return inJobTime(PGSIM_NEXT(open##bits)(path, flags, mode), path);       \
  }                                                                          \
  FILE* fopen##bits(const char* path, const char* mode) {                    \
    return inJobTime(PGSIM_NEXT(fopen##bits)(path, mode), path);             \
  }

extern "C" {
PGSIM_OPEN()
PGSIM_OPEN(64)
}
