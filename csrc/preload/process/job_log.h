// The job's event log, as the preloaded library sees it.
#pragma once

#include <cerrno>

#include "core/record/event_log.h"
#include "preload/time/timed_wait.h"

#pragma GCC visibility push(hidden)
namespace pgsim::preload {

// Empty outside a job.
const char* eventLogPath();
void logToJob(const char* jobFolder);

// Logs an event about process `pid`, whose texts must be short. Keeps errno.
template <class... Fields>
void logEvent(pid_t pid, const events::Kind<Fields...>& kind, typename Fields::Value... values) {
  const int savedErrno = errno;
  char room[1024];
  EventLine(room, pid, simulatedNow(), kind, values...).appendTo(eventLogPath());
  errno = savedErrno;
}

}  // namespace pgsim::preload
#pragma GCC visibility pop
