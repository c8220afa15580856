#include "preload/job_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace pgsim::preload {
namespace {

char logPath[PATH_MAX];

// Read at start-up, as the program may clear its environment.
__attribute__((constructor)) void findLog() {
  if (const char* folder = std::getenv("PGSIM_JOB")) {
    std::snprintf(logPath, sizeof logPath, "%s/events.jsonl", folder);
  }
}

}  // namespace

void logLine(const char* format, ...) {
  const int savedErrno = errno;
  char line[512];
  va_list values;
  va_start(values, format);
  std::vsnprintf(line, sizeof line, format, values);
  va_end(values);
  if (const int file = open(logPath, O_WRONLY | O_APPEND | O_CLOEXEC); file >= 0) {
    [[maybe_unused]] const ssize_t written = write(file, line, std::strlen(line));
    close(file);
  }
  errno = savedErrno;
}

}  // namespace pgsim::preload
