#pragma once

#include <bitset>
#include <random>

#include "core/order/footprint.h"

namespace pgsim::test {

constexpr size_t kMemoryBytes = 512;
constexpr uintptr_t kMemoryBase = 1 << 20;

// A view, and its bytes one by one.
struct View {
  Footprint footprint;
  std::bitset<kMemoryBytes> bytes;
};

inline View viewAt(size_t offset, size_t width, const std::vector<Footprint::Dimension>& shape) {
  std::vector<size_t> starts{offset};
  for (const auto [count, stride] : shape) {
    for (const size_t start : std::exchange(starts, {})) {
      for (int64_t index = 0; index < count; ++index) {
        starts.push_back(start + index * stride);
      }
    }
  }
  View view{{reinterpret_cast<void*>(kMemoryBase + offset), width, shape}, {}};
  for (const size_t start : starts) {
    for (size_t byte = start; byte < start + width; ++byte) {
      view.bytes.set(byte);
    }
  }
  return view;
}

// It may be empty, transposed, expanded or overlap itself.
inline View randomView(std::mt19937& random) {
  std::vector<Footprint::Dimension> shape(random() % 4);
  for (auto& [count, stride] : shape) {
    count = random() % 40 == 0 ? 0 : 1 + random() % 5;
    stride = random() % 2 == 0 ? 8 * (random() % 4) : random() % 30;
  }
  const size_t offset = random() % 100;
  return viewAt(offset, size_t{1} << random() % 4, shape);
}

// Indices that arrive when the test says so.
struct GivenSelection : Selection {
  const std::vector<ByteRange>* ranges() override { return isKnown ? &picked : nullptr; }

  std::vector<ByteRange> picked;
  bool isKnown = true;
};

// At least one byte of a view that is not empty.
inline View someOf(const View& view, std::mt19937& random) {
  const auto selection = std::make_shared<GivenSelection>();
  View part{view.footprint.narrowedTo(selection), {}};
  for (size_t byte = 0; byte < kMemoryBytes; ++byte) {
    if (view.bytes[byte] && (part.bytes.none() || random() % 4 == 0)) {
      part.bytes.set(byte);
      selection->picked.push_back({kMemoryBase + byte, kMemoryBase + byte + 1});
    }
  }
  return part;
}

}  // namespace pgsim::test
