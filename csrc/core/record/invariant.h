// Checks for pgsim's own bugs, which stay on in every build. What a job can get wrong is an error
// of the job, and is never asserted.
#pragma once

namespace pgsim {

// Logs an error, so that the rank's death is not laid at the job's door, and aborts.
[[noreturn]] void failInvariant(const char* condition, const char* file, int line);

}  // namespace pgsim

#define PGSIM_ASSERT(condition) \
  ((condition) ? void() : ::pgsim::failInvariant(#condition, __FILE__, __LINE__))
