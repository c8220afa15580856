#pragma once

#include "core/order/access.h"

namespace pgsim {

// What the checker needs to know of the job's own code. The core sees no Python.
class Program {
 public:
  virtual ~Program() = default;

  // Where the calling thread is.
  virtual uint32_t captureStack() = 0;
  // Whether the job's own code is asking whether work has finished, and not an allocator or a
  // watchdog. Those would carry on if it had not, so their answer orders nothing in the job.
  virtual bool isPolling() = 0;
  // It is called with the checker locked.
  virtual void report(const Race& race) = 0;
};

}  // namespace pgsim
