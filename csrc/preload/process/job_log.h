// The preloaded library runs in any program and in signal handlers, so it uses no C++ runtime.
#pragma once

namespace pgsim::preload {

// Appends an object with these JSON members and the time to the job's event log. Keeps errno.
void logEvent(const char* format, ...) __attribute__((format(printf, 1, 2), visibility("hidden")));

}  // namespace pgsim::preload
