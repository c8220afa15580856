#pragma once

#include <cstdint>

namespace pgsim {

// Ids are reused, so the start time is part of it.
struct ProcessId {
  int32_t pid;
  uint64_t startTime;

  static ProcessId self();
  bool isAlive() const;

  // As one number, for a counter. Linux's ids have 22 bits.
  int64_t packed() const { return static_cast<int64_t>(startTime << 22) | pid; }
  static ProcessId unpack(int64_t bits) {
    return {static_cast<int32_t>(bits & ((1 << 22) - 1)), static_cast<uint64_t>(bits) >> 22};
  }
};

}  // namespace pgsim
