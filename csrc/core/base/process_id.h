#pragma once

#include <cstdint>

namespace pgsim {

// Ids are reused, so the start time is part of it.
struct ProcessId {
  int32_t pid;
  uint64_t startTime;

  static ProcessId self();
  bool isAlive() const;
};

}  // namespace pgsim
