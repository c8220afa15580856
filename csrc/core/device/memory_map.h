#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <optional>
#include <shared_mutex>

namespace pgsim {

// A range of host memory that stands for device memory or for page-locked host memory.
struct MemoryRange {
  enum class Kind { Device, Pinned, Registered };

  std::byte* base;
  size_t bytes;
  Kind kind;
  int device;
};

// Tells what a pointer is, which decides for instance whether a copy blocks the host.
class MemoryMap {
 public:
  // Fails if the range overlaps a known one.
  bool insert(const MemoryRange& range);
  // Removes and returns the range of this kind that starts at `base`.
  std::optional<MemoryRange> take(const void* base, MemoryRange::Kind kind);
  std::optional<MemoryRange> find(const void* pointer) const;

 private:
  mutable std::mutex mutex_;  // Guards ranges_.
  std::map<const std::byte*, MemoryRange> ranges_;
};

// Shared by whatever writes to device memory, so that pages can be replaced between two writes.
std::shared_mutex& pageWriters();

// Zeroed pages that cost no host memory until they are written. Null if there is no room.
std::byte* mapPages(size_t bytes);
void unmapPages(void* base, size_t bytes);

}  // namespace pgsim
