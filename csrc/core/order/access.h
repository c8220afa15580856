#pragma once

#include <string_view>

#include "core/order/footprint.h"
#include "core/order/vector_clock.h"

namespace pgsim {

// The call that made an access.
struct Origin {
  enum class Kind : uint8_t { Operator, Collective, AsyncCollective };

  const char* op = "";  // It lasts as long as the process.
  uint32_t stack = 0;   // A number that Program gives meaning to.
  Kind kind = Kind::Operator;
};

// For an `op` that is made at run time.
const char* lastingCopyOf(std::string_view name);

struct Access {
  enum Mode : bool { kRead, kWrite };
  enum class Memory : uint8_t { Device, Pinned };

  Footprint footprint;
  Mode mode;
  Memory memory = Memory::Device;
};

// Two accesses that nothing puts in order. `first` is the one that the program asked for first.
struct Race {
  struct Side {
    Origin origin;
    Access::Mode mode;
    std::string_view stream;  // Empty if it has no name.
    bool isOnHost = false;
  };

  enum class Reuse {
    None,
    // The memory was freed between the two, and the first ran on the stream that it belonged to.
    AfterOwnStream,
    // The first ran on another stream, which the allocator did not know of.
    AfterOtherStream,
  };

  Side first;
  Side second;
  Reuse reuse;
};

}  // namespace pgsim
