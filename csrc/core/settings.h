// Where hardware can go either way. Every rank of a communicator must have the same.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace pgsim {

struct Settings {
  // Whether ranks that disagree on a call complete with wrong values. If not, they hang.
  bool mismatchCorrupts = false;
  // A send of up to this size completes before it is received.
  size_t bufferedSendBytes = 1 << 20;

  // From PGSIM_MISMATCH and PGSIM_SEND_BUFFER.
  static Settings fromEnvironment();
};

std::optional<size_t> countFromEnvironment(const char* name);
// The number that `text` starts with.
std::optional<size_t> parseCount(std::string_view text);

}  // namespace pgsim
