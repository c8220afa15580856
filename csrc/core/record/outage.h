#pragma once

#include "core/base/clock.h"
#include "core/record/job.h"

namespace pgsim {

// A time during which something is out of order, for every process of the job.
class Outage {
 public:
  Outage(Job& job, const std::string& name) : until_(job.counter("down_until/" + name)) {}

  // A shorter one does not cut a longer one short.
  void start(Timeout duration) {
    const int64_t until = duration ? ticksOf(Clock::now() + *duration) : INT64_MAX;
    for (int64_t seen = until_; seen < until && !until_.compare_exchange_weak(seen, until);) {
    }
  }

  bool lasts() const { return until_ != 0 && ticksOf(Clock::now()) < until_; }

  static int64_t ticksOf(TimePoint time) { return time.time_since_epoch().count(); }

 private:
  Job::Counter& until_;
};

}  // namespace pgsim
