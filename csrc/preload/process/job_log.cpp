#include "preload/process/job_log.h"

#include <cstdlib>

namespace pgsim::preload {
namespace {

char logPath[PATH_MAX];

// Read at start-up, as the program may clear its environment.
__attribute__((constructor)) void findLog() {
  if (const char* folder = std::getenv("PGSIM_JOB")) {
    logToJob(folder);
  }
}

}  // namespace

const char* eventLogPath() { return logPath; }

void logToJob(const char* jobFolder) {
  std::snprintf(logPath, sizeof logPath, "%s/%s", jobFolder, kEventLogName);
}

}  // namespace pgsim::preload
