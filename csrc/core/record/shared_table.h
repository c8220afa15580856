// A hash table that processes share with no lock. It is empty when zeroed.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace pgsim {

// Keys are not zero, and are never removed.
template <size_t kCapacity>
class SharedTable {
 public:
  // Zero if it has none.
  uint32_t get(uint64_t key) const {
    for (size_t probe = 0; probe < kMaxProbes; ++probe) {
      const Entry& entry = entries_[indexOf(key, probe)];
      if (const uint64_t found = entry.key; found == key || found == 0) {
        return found == key ? entry.value.load() : 0;
      }
    }
    return 0;
  }

  // Returns whether there was room.
  bool set(uint64_t key, uint32_t value) {
    for (size_t probe = 0; probe < kMaxProbes; ++probe) {
      Entry& entry = entries_[indexOf(key, probe)];
      if (uint64_t found = 0; entry.key.compare_exchange_strong(found, key) || found == key) {
        entry.value = value;
        return true;
      }
    }
    return false;
  }

 private:
  static constexpr size_t kMaxProbes = 64;

  struct Entry {
    std::atomic<uint64_t> key;
    std::atomic<uint32_t> value;
  };

  static size_t indexOf(uint64_t key, size_t probe) {
    return ((key * 0x9e3779b97f4a7c15 >> 32) + probe) % kCapacity;
  }

  Entry entries_[kCapacity];
};

}  // namespace pgsim
