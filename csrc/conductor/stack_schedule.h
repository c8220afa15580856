// When, in a stall, the ranks are asked for their stacks.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>

#include "core/record/clock_page.h"

namespace pgsim::conductor {

// A stall is sampled soon after it starts, and again each time that it is four times as long. Each
// length gets only so many samples in a run. So a job that pauses in every step soon pays nothing,
// and a stall that outlasts those pauses by a quarter is still sampled.
class StackSchedule {
 public:
  void restart() { next_ = 0; }

  bool takeTurn(Nanoseconds stall, bool isIdle, size_t ranks) {
    if (ranks == 0 || stall < std::max(next_, isIdle ? kFirstWhenIdle : kFirstWhenBusy)) {
      return false;
    }
    size_t& taken = takenByLength_[static_cast<int>(std::log(stall) / std::log(1.25))];
    if (taken >= std::clamp<size_t>(kStacksForEachLength / ranks, 2, 16)) {
      return false;
    }
    ++taken;
    next_ = 4 * stall;
    return true;
  }

 private:
  static constexpr Nanoseconds kFirstWhenIdle = kSecond;
  static constexpr Nanoseconds kFirstWhenBusy = 3 * kSecond;
  static constexpr size_t kStacksForEachLength = 128;

  Nanoseconds next_ = 0;
  std::map<int, size_t> takenByLength_;
};

}  // namespace pgsim::conductor
