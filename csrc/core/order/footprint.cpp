#include "core/order/footprint.h"

#include <algorithm>

namespace pgsim {
namespace {

// A strided view, or what is left of one once its outer indices are fixed.
struct Lattice {
  int64_t begin;
  int64_t extent;
  std::span<const Footprint::Dimension> dimensions;

  Lattice(ByteRange bounds, std::span<const Footprint::Dimension> dimensions = {})
      : begin(bounds.begin), extent(bounds.end - bounds.begin), dimensions(dimensions) {}

  int64_t outerStride() const { return dimensions.empty() ? 0 : dimensions[0].strideBytes; }

  Lattice row(int64_t index) const {
    Lattice inner = *this;
    inner.begin += index * outerStride();
    inner.extent -= (dimensions[0].count - 1) * outerStride();
    inner.dimensions = dimensions.subspan(1);
    return inner;
  }
};

int64_t divideDown(int64_t value, int64_t divisor) {
  return value / divisor - (value % divisor < 0);
}

bool latticesMeet(const Lattice& one, Lattice other) {
  if (one.begin >= other.begin + other.extent || other.begin >= one.begin + one.extent) {
    return false;
  }
  if (one.outerStride() < other.outerStride()) {
    return latticesMeet(other, one);
  }
  if (one.dimensions.empty()) {
    return true;
  }
  const int64_t stride = one.outerStride();
  int64_t first = 0;
  // With equal strides only the distance between two rows matters, so columns of a long matrix are
  // compared in a step or two.
  if (other.outerStride() == stride) {
    first = 1 - other.dimensions[0].count;
    other = other.row(0);
  }
  first = std::max(first, divideDown(other.begin - one.begin - one.row(0).extent, stride) + 1);
  const int64_t last = std::min(one.dimensions[0].count - 1,
                                divideDown(other.begin + other.extent - 1 - one.begin, stride));
  for (int64_t index = first; index <= last; ++index) {
    if (latticesMeet(one.row(index), other)) {
      return true;
    }
  }
  return false;
}

bool meetsAny(ByteRange range, const std::vector<ByteRange>& sorted) {
  const auto next = std::ranges::upper_bound(sorted, range.begin, {}, &ByteRange::end);
  return next != sorted.end() && next->meets(range);
}

}  // namespace

Footprint::Footprint(const void* data, size_t elementBytes, std::vector<Dimension> dimensions)
    : bounds_(ByteRange::at(data, elementBytes)) {
  if (std::ranges::count(dimensions, 0, &Dimension::count) != 0) {
    bounds_.end = bounds_.begin;
    return;
  }
  std::ranges::sort(dimensions, {}, &Dimension::strideBytes);
  std::vector<Dimension> gapped;
  for (const Dimension& dimension : dimensions) {
    const auto extent = static_cast<int64_t>(bounds_.end - bounds_.begin);
    const bool leavesNoGap = gapped.empty() && dimension.strideBytes <= extent;
    if (dimension.count > 1 && !leavesNoGap) {
      gapped.insert(gapped.begin(), dimension);
    }
    bounds_.end += (dimension.count - 1) * dimension.strideBytes;
  }
  if (!gapped.empty()) {
    shape_ = std::make_shared<const Shape>(Shape{std::move(gapped), nullptr});
  }
}

Footprint Footprint::narrowedTo(std::shared_ptr<Selection> selection) const {
  Footprint narrowed(bounds_);
  narrowed.shape_ = std::make_shared<const Shape>(
      Shape{{dimensions().begin(), dimensions().end()}, std::move(selection)});
  return narrowed;
}

std::span<const Footprint::Dimension> Footprint::dimensions() const {
  return shape_ ? std::span(shape_->dimensions) : std::span<const Dimension>();
}

bool Footprint::coversViewOf(const Footprint& other) const {
  const bool hasSameShape =
      bounds_ == other.bounds_ && std::ranges::equal(dimensions(), other.dimensions());
  return !isSelection() && (hasSameShape || (!shape_ && bounds_.holds(other.bounds_)));
}

bool Footprint::isSameAs(const Footprint& other) const {
  return coversViewOf(other) && other.coversViewOf(*this);
}

Footprint::Overlap Footprint::overlap(const Footprint& other) const {
  if (bounds_.empty() || other.bounds_.empty() ||
      !latticesMeet({bounds_, dimensions()}, {other.bounds_, other.dimensions()})) {
    return Overlap::No;
  }
  if (!isSelection()) {
    return other.isSelection() ? other.overlap(*this) : Overlap::Yes;
  }
  if (other.coversViewOf(*this)) {
    return Overlap::Yes;
  }
  const auto* own = shape_->selection->ranges();
  const auto* others = other.isSelection() ? other.shape_->selection->ranges() : nullptr;
  if (own == nullptr || (other.isSelection() && others == nullptr)) {
    return Overlap::NotYetKnown;
  }
  const bool meets = std::ranges::any_of(*own, [&](ByteRange range) {
    return others != nullptr ? meetsAny(range, *others)
                             : latticesMeet(range, {other.bounds_, other.dimensions()});
  });
  return meets ? Overlap::Yes : Overlap::No;
}

}  // namespace pgsim
