// Whole numbers that come as text.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace pgsim {

std::optional<size_t> countFromEnvironment(const char* name);
// The number that `text` starts with.
std::optional<size_t> parseCount(std::string_view text);

}  // namespace pgsim
