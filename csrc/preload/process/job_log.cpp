#include "preload/process/job_log.h"

#include <cerrno>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "core/record/event_log.h"
#include "preload/time/timed_wait.h"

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

void logEvent(const char* format, ...) {
  const int savedErrno = errno;
  char fields[400];
  va_list values;
  va_start(values, format);
  std::vsnprintf(fields, sizeof fields, format, values);
  va_end(values);
  char line[512];
  std::snprintf(line, sizeof line, "{%s,\"time\":%lld}\n", fields,
                static_cast<long long>(simulatedNow()));
  appendEvent(logPath, line, std::strlen(line));
  errno = savedErrno;
}

}  // namespace pgsim::preload
