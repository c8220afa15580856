#pragma once

#include "core/base/clock.h"
#include "core/record/job.h"

namespace pgsim {

// A time during which something is out of order, for every process of the job.
class Outage {
 public:
  explicit Outage(Counter& until) : until_(until) {}

  // A shorter one does not cut a longer one short.
  void start(Timeout duration) {
    raiseTo(until_, duration ? ticksOf(Clock::now() + *duration) : INT64_MAX);
  }

  bool lasts() const { return until_ != 0 && ticksOf(Clock::now()) < until_; }

  static int64_t ticksOf(TimePoint time) { return time.time_since_epoch().count(); }

 private:
  Counter& until_;
};

}  // namespace pgsim
