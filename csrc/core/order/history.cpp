#include "core/order/history.h"

#include <algorithm>
#include <bit>

namespace pgsim {

void AccessHistory::add(PastAccess access) {
  selectionsSinceCompaction_ += access.footprint.isSelection();
  accesses_.push_back(std::move(access));
  if (accesses_.size() >= room_ || selectionsSinceCompaction_ >= kMostSelections) {
    compact();
  }
}

std::span<const PastAccess> AccessHistory::after(Tick tick) const {
  return {std::ranges::upper_bound(accesses_, tick, {}, &PastAccess::tick), accesses_.end()};
}

void AccessHistory::forgetUpTo(Tick tick) {
  accesses_.erase(accesses_.begin(), accesses_.end() - after(tick).size());
  selectionsSinceCompaction_ = std::min(selectionsSinceCompaction_, accesses_.size());
}

void AccessHistory::forgetUpTo(Tick tick, ByteRange within) {
  std::erase_if(accesses_, [&](const PastAccess& access) {
    return access.tick <= tick && within.holds(access.footprint.bounds());
  });
}

// Whatever races with an access also races with a later one to the same view on the same stream,
// unless only the earlier one writes.
void AccessHistory::compact() {
  // An open-addressed table of those that are kept, as most calls see only a few hundred.
  std::vector<const PastAccess*> table(std::bit_ceil(2 * accesses_.size()));
  std::vector<PastAccess> kept;
  kept.reserve(std::min(accesses_.size(), kMostViews));
  size_t selections = 0;
  for (auto old = accesses_.rbegin(); old != accesses_.rend() && kept.size() < kMostViews; ++old) {
    if (old->footprint.isSelection()) {
      if (++selections <= kMostSelections) {
        kept.push_back(std::move(*old));
      }
      continue;
    }
    const ByteRange bounds = old->footprint.bounds();
    size_t slot = (bounds.begin * 0x9E3779B97F4A7C15 + bounds.end * 0xC2B2AE3D27D4EB4F) >> 32;
    while (table[slot &= table.size() - 1] && !table[slot]->footprint.isSameAs(old->footprint)) {
      ++slot;
    }
    if (table[slot] == nullptr || table[slot]->mode < old->mode) {
      table[slot] = &kept.emplace_back(std::move(*old));
    }
  }
  accesses_.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
  room_ = std::max(room_, 2 * accesses_.size());
  selectionsSinceCompaction_ = 0;
}

}  // namespace pgsim
