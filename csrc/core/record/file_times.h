// The kernel stamps files with real time. This turns a stamp into the job's time, and back.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "core/record/shared_table.h"

namespace pgsim {

// All times are nanoseconds since the epoch. It is empty when zeroed. Only the conductor adds
// leaps, and a later leap never changes what an earlier stamp means.
class FileTimes {
 public:
  bool isFull() const { return count_ == kMaxLeaps; }

  // From `real` on, the job's clock is ahead by `offset`.
  void addLeap(int64_t real, int64_t offset) {
    const int32_t count = count_;
    leaps_[count] = {count == 0 ? real : std::max(real, leaps_[count - 1].real), offset};
    count_ = count + 1;
  }

  bool isBeforeAnyLeap(int64_t stamp) const { return count_ == 0 || stamp < leaps_[0].real; }

  int64_t toJobTime(int64_t stamp) const {
    const Leap* after = std::partition_point(leaps_, leaps_ + count_,
                                             [&](const Leap& leap) { return leap.real <= stamp; });
    return after == leaps_ || literal_.get(stamp) != 0 ? stamp : stamp + after[-1].offset;
  }

  // A stamp that reads back as `time`, now and after any later leap.
  int64_t toStamp(int64_t time, int64_t realNow) {
    const Leap* after = std::partition_point(
        leaps_, leaps_ + count_, [&](const Leap& leap) { return leap.real + leap.offset <= time; });
    const int64_t stamp = after == leaps_ ? time : time - after[-1].offset;
    // A time that was skipped, or is yet to come, has no real twin. It is stored as it is.
    const bool hasTwin = stamp < realNow && toJobTime(stamp) == time;
    return !hasTwin && literal_.set(time, 1) ? time : stamp;
  }

 private:
  static constexpr int32_t kMaxLeaps = 1 << 23;

  struct Leap {
    int64_t real;
    int64_t offset;
  };

  std::atomic<int32_t> count_;
  SharedTable<1 << 18> literal_;
  Leap leaps_[kMaxLeaps];
};

}  // namespace pgsim
