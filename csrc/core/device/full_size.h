// With --full-size, large floating-point tensors take device memory and hold no values. Their pages
// are never written, so they read as zeros and cost the host nothing.
#pragma once

#include <cstddef>

namespace pgsim {

constexpr size_t kMostBytesWithValues = 1 << 20;

bool isFullSize();
inline bool dropsFloats(size_t bytes) { return bytes > kMostBytesWithValues && isFullSize(); }

// Makes device memory read as zeros, and gives its whole pages back to the host.
void dropValues(void* start, size_t bytes);

// As memmove and memset, but at full size they leave alone each page that would not change.
void copyBytes(void* to, const void* from, size_t bytes);
void fillBytes(void* to, int value, size_t bytes);

// While one lives, the copies that its thread asks for drop their target's values.
class DroppingCopies {
 public:
  explicit DroppingCopies(bool drops);
  ~DroppingCopies();
  DroppingCopies(const DroppingCopies&) = delete;

  static bool areOn();

 private:
  const bool wereOn_;
};

}  // namespace pgsim
