// The bytes that one access touches.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace pgsim {

struct ByteRange {
  uintptr_t begin = 0;
  uintptr_t end = 0;

  static ByteRange at(const void* data, size_t bytes) {
    return {reinterpret_cast<uintptr_t>(data), reinterpret_cast<uintptr_t>(data) + bytes};
  }
  static ByteRange everywhere() { return {0, UINTPTR_MAX}; }
  bool empty() const { return begin == end; }
  bool meets(ByteRange other) const { return begin < other.end && other.begin < end; }
  bool holds(ByteRange other) const { return begin <= other.begin && other.end <= end; }
  bool operator==(const ByteRange&) const = default;
};

// The part of a view that an operator's indices pick.
class Selection {
 public:
  virtual ~Selection() = default;
  // In order, and apart. Null until the stream has produced the indices.
  virtual const std::vector<ByteRange>* ranges() = 0;
};

class Footprint {
 public:
  struct Dimension {
    int64_t count;
    int64_t strideBytes;
    bool operator==(const Dimension&) const = default;
  };

  Footprint(ByteRange range) : bounds_(range) {}
  // A strided view. No stride is negative.
  Footprint(const void* data, size_t elementBytes, std::vector<Dimension> dimensions);

  // Only some of this view, and at least one element of it.
  Footprint narrowedTo(std::shared_ptr<Selection> selection) const;

  ByteRange bounds() const { return bounds_; }
  bool isSelection() const { return shape_ && shape_->selection; }
  // False where they would be the same only by the values of indices.
  bool isSameAs(const Footprint& other) const;

  enum class Overlap { No, Yes, NotYetKnown };
  Overlap overlap(const Footprint& other) const;

 private:
  struct Shape {
    std::vector<Dimension> dimensions;  // The widest stride first.
    std::shared_ptr<Selection> selection;
  };

  std::span<const Dimension> dimensions() const;
  bool coversViewOf(const Footprint& other) const;

  ByteRange bounds_;
  std::shared_ptr<const Shape> shape_;  // Null for a whole range.
};

}  // namespace pgsim
