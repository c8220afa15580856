#include "core/transport/settings.h"

#include <cstdlib>

#include "core/base/counts.h"

namespace pgsim {

Settings Settings::fromEnvironment() {
  const char* mismatch = std::getenv("PGSIM_MISMATCH");
  return {mismatch != nullptr && std::string_view(mismatch) == "corrupt",
          countFromEnvironment("PGSIM_SEND_BUFFER").value_or(Settings{}.bufferedSendBytes)};
}

}  // namespace pgsim
