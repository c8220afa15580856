// Where hardware can go either way. Every rank of a communicator must have the same.
#pragma once

#include <cstddef>

namespace pgsim {

struct Settings {
  // Whether ranks that disagree on a call complete with wrong values. If not, they hang.
  bool mismatchCorrupts = false;
  // A send of up to this size completes before it is received.
  size_t bufferedSendBytes = 1 << 20;

  // From PGSIM_MISMATCH and PGSIM_SEND_BUFFER.
  static Settings fromEnvironment();
};

}  // namespace pgsim
