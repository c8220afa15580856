// A CPU kernel allocates its results before the device is asked for room. This stops one that the
// device could never hold before it takes the host's memory.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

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

// One of a kernel's allocations, numbered in the order in which it asks.
struct HostAllocation {
  size_t ordinal;
  size_t bytes;
  void* data;
};

// While it lives, it notes this thread's allocations, and meets those that match a loan from it.
class HostAllocationWatch {
 public:
  explicit HostAllocationWatch(std::span<const HostAllocation> loans);
  ~HostAllocationWatch();

  const std::span<const HostAllocation> loans;
  // Leaves out small ones, whose copy costs less than a forecast.
  std::vector<HostAllocation> made;

 private:
  HostAllocationWatch* const outer_;
};

}  // namespace pgsim
