// Settings, and whole numbers that come as text.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace pgsim {

// Empty if it is not set. A null byte follows it.
std::string_view textFromEnvironment(const char* name);
std::optional<size_t> countFromEnvironment(const char* name);
// The number that `text` starts with.
std::optional<size_t> parseCount(std::string_view text);

}  // namespace pgsim
