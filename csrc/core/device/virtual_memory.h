// Device memory that is mapped piece by piece into a reserved range, as far as torch's expandable
// segments use that: each piece is mapped once, at one address.
#pragma once

#include "core/device/device.h"

namespace pgsim {

constexpr size_t kMappingGranularityBytes = 2 << 20;

// Null if there is no room. unmapPages gives them back.
void* reserveAddresses(size_t bytes);

class PhysicalMemory {
 public:
  // Null if the device is full.
  static std::unique_ptr<PhysicalMemory> create(Device& device, size_t bytes);
  ~PhysicalMemory() { device_.refund(bytes_); }

  bool wasEverMapped() const { return wasEverMapped_; }
  // Fails if something else is mapped there.
  bool mapAt(void* address, size_t bytes);

 private:
  PhysicalMemory(Device& device, size_t bytes) : device_(device), bytes_(bytes) {}

  Device& device_;
  const size_t bytes_;
  bool wasEverMapped_ = false;
};

// Drops the piece that is mapped at `address`, with its values. Returns its size, or zero if there
// is none.
size_t unmapPiece(void* address);

}  // namespace pgsim
