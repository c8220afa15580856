#pragma once

#include "core/order/access.h"

namespace pgsim {

struct PastAccess {
  Footprint footprint;
  Tick tick;
  Origin origin;
  Access::Mode mode;
};

// One stream's accesses, oldest first. Its size follows the number of different views in use, and
// not the length of the job.
class AccessHistory {
 public:
  // Past these numbers the oldest are forgotten. A stream holds far fewer launches, so on hardware
  // they would have finished.
  static constexpr size_t kMostViews = 1 << 15;
  static constexpr size_t kMostSelections = 1 << 7;

  void add(PastAccess access);
  // Those of the launches after `tick`.
  std::span<const PastAccess> after(Tick tick) const;
  bool hasAnyAfter(Tick tick) const { return !accesses_.empty() && accesses_.back().tick > tick; }
  void forgetUpTo(Tick tick);
  void forgetUpTo(Tick tick, ByteRange within);

 private:
  void compact();

  std::vector<PastAccess> accesses_;
  size_t room_ = 256;
  size_t selectionsSinceCompaction_ = 0;
};

}  // namespace pgsim
