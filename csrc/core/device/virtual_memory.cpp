#include "core/device/virtual_memory.h"

#include <sys/mman.h>

#include "core/device/host.h"

namespace pgsim {
namespace {

void* replacePages(void* address, size_t bytes) {
  return mmap(address, bytes, PROT_NONE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address == nullptr ? 0 : MAP_FIXED),
              -1, 0);
}

}  // namespace

void* reserveAddresses(size_t bytes) {
  void* base = replacePages(nullptr, bytes);
  return base == MAP_FAILED ? nullptr : base;
}

std::unique_ptr<PhysicalMemory> PhysicalMemory::create(Device& device, size_t bytes) {
  return std::unique_ptr<PhysicalMemory>(device.charge(bytes) ? new PhysicalMemory(device, bytes)
                                                              : nullptr);
}

bool PhysicalMemory::mapAt(void* address, size_t bytes) {
  const MemoryRange range{static_cast<std::byte*>(address), bytes, MemoryRange::Kind::Device,
                          device_.index()};
  if (!Host::instance().memoryMap().insert(range)) {
    return false;
  }
  wasEverMapped_ = true;
  return mprotect(address, bytes, PROT_READ | PROT_WRITE) == 0;
}

size_t unmapPiece(void* address) {
  const auto range = Host::instance().memoryMap().take(address, MemoryRange::Kind::Device);
  if (!range) {
    return 0;
  }
  replacePages(address, range->bytes);
  return range->bytes;
}

}  // namespace pgsim
