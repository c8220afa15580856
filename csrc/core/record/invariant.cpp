#include "core/record/invariant.h"

#include <cstdlib>

#include "core/record/job.h"

namespace pgsim {

void failInvariant(const char* condition, const char* file, int line) {
  const std::string message =
      std::string("a bug in pgsim: ") + file + ":" + std::to_string(line) + " expects " + condition;
  Job::instance().log(events::kError, message);
  std::fprintf(stderr, "pgsim: %s\n", message.c_str());
  std::abort();
}

}  // namespace pgsim
