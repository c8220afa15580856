#include "core/device/memory_map.h"

#include <sys/mman.h>

#include "core/device/full_size.h"

namespace pgsim {

bool MemoryMap::insert(const MemoryRange& range) {
  const std::lock_guard lock(mutex_);
  auto after = ranges_.lower_bound(range.base + range.bytes);
  if (after != ranges_.begin()) {
    const MemoryRange& before = std::prev(after)->second;
    if (before.base + before.bytes > range.base) {
      return false;
    }
  }
  return ranges_.emplace(range.base, range).second;
}

std::optional<MemoryRange> MemoryMap::take(const void* base, MemoryRange::Kind kind) {
  const std::lock_guard lock(mutex_);
  const auto found = ranges_.find(static_cast<const std::byte*>(base));
  if (found == ranges_.end() || found->second.kind != kind) {
    return std::nullopt;
  }
  return ranges_.extract(found).mapped();
}

std::optional<MemoryRange> MemoryMap::find(const void* pointer) const {
  const auto* address = static_cast<const std::byte*>(pointer);
  const std::lock_guard lock(mutex_);
  const auto after = ranges_.upper_bound(address);
  if (after == ranges_.begin()) {
    return std::nullopt;
  }
  const MemoryRange& range = std::prev(after)->second;
  return address < range.base + range.bytes ? std::optional(range) : std::nullopt;
}

std::shared_mutex& pageWriters() {
  static auto& mutex = *new std::shared_mutex;
  return mutex;
}

std::byte* mapPages(size_t bytes) {
  void* base = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (base == MAP_FAILED) {
    return nullptr;
  }
  // A device's own pages are huge. But few bytes are ever written at full size, or in the segment
  // of one page that holds a small model's tensors.
  constexpr size_t kHugePageBytes = 2 << 20;
  const bool isSparse = isFullSize() || bytes <= kHugePageBytes;
  madvise(base, bytes, isSparse ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
  return static_cast<std::byte*>(base);
}

void unmapPages(void* base, size_t bytes) { munmap(base, bytes); }

}  // namespace pgsim
