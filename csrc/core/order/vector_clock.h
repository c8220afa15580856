#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace pgsim {

// A launch's place among all those of the process. Zero comes before any.
using Tick = uint64_t;
// A stream's number in a VectorClock.
using TimelineId = uint32_t;

// For each stream, the last launch that is known to have finished at some place in the program.
class VectorClock {
 public:
  Tick operator[](TimelineId id) const { return id < ticks_.size() ? ticks_[id] : 0; }

  void raise(TimelineId id, Tick tick) {
    ticks_.resize(std::max<size_t>(ticks_.size(), id + 1));
    ticks_[id] = std::max(ticks_[id], tick);
  }

  void join(const VectorClock& other) {
    for (TimelineId id = other.ticks_.size(); id-- > 0;) {
      raise(id, other.ticks_[id]);
    }
  }

 private:
  std::vector<Tick> ticks_;
};

}  // namespace pgsim
