#include "core/settings.h"

#include <cstdlib>
#include <string_view>

namespace pgsim {

std::optional<size_t> countFromEnvironment(const char* name) {
  const char* text = std::getenv(name);
  char* end = nullptr;
  const size_t count = text == nullptr ? 0 : std::strtoull(text, &end, 10);
  return end != text && *end == '\0' ? std::optional(count) : std::nullopt;
}

Settings Settings::fromEnvironment() {
  const char* mismatch = std::getenv("PGSIM_MISMATCH");
  return {mismatch != nullptr && std::string_view(mismatch) == "corrupt",
          countFromEnvironment("PGSIM_SEND_BUFFER").value_or(Settings{}.bufferedSendBytes)};
}

}  // namespace pgsim
