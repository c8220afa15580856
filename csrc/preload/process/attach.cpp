#include "preload/process/job_log.h"
#include "preload/time/timed_wait.h"

// For a process that was forked from one with no job, in place of PGSIM_JOB and PGSIM_CLOCK. Call
// it before the process starts a thread. With no clock's path, time is real.
extern "C" void pgsim_attach(const char* jobFolder, const char* clockPathOrNull) {
  pgsim::preload::logToJob(jobFolder);
  pgsim::preload::shareClock(clockPathOrNull);
}
