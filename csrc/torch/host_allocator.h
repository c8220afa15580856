// A CPU kernel allocates its results before the device is asked for room. This stops one that the
// device could never hold before it takes the host's memory.
#pragma once

#include <cstddef>

namespace pgsim {

// Not a std::exception, so that no kernel's handler takes it.
struct AllocationTooLarge {
  size_t bytes;
};

void installBoundedHostAllocator();

// While it lives, a larger CPU tensor on this thread throws AllocationTooLarge.
class HostAllocationLimit {
 public:
  explicit HostAllocationLimit(size_t bytes);
  ~HostAllocationLimit();

 private:
  const size_t outer_;
};

}  // namespace pgsim
