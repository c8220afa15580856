#include "core/settings.h"

#include <charconv>
#include <cstdlib>

namespace pgsim {

std::optional<size_t> parseCount(std::string_view text) {
  size_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} ? std::optional(value) : std::nullopt;
}

std::optional<size_t> countFromEnvironment(const char* name) {
  const char* text = std::getenv(name);
  return text == nullptr ? std::nullopt : parseCount(text);
}

Settings Settings::fromEnvironment() {
  const char* mismatch = std::getenv("PGSIM_MISMATCH");
  return {mismatch != nullptr && std::string_view(mismatch) == "corrupt",
          countFromEnvironment("PGSIM_SEND_BUFFER").value_or(Settings{}.bufferedSendBytes)};
}

}  // namespace pgsim
