#include "preload/time/uptime.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/mman.h>
#include <unistd.h>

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

}  // namespace

int pgsim::preload::inJobTime(int file, const char* path) {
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
