#include "core/transport/rules.h"

#include <strings.h>

#include "core/base/counts.h"

namespace pgsim {

Timeout rdmaRetries(size_t exponent, size_t retries) {
  if (exponent == 0 || exponent >= 32) {
    return std::nullopt;
  }
  return Duration((int64_t{4096} << exponent) * std::min<size_t>(retries, 7));
}

Rules withOptionsOfJob(Rules rules) {
  rules.mismatchCorrupts = textFromEnvironment("PGSIM_MISMATCH") == "corrupt";
  rules.bufferedSendBytes =
      countFromEnvironment("PGSIM_SEND_BUFFER").value_or(rules.bufferedSendBytes);
  return rules;
}

Network networkOfJob() {
  const std::string_view chosen = textFromEnvironment("PGSIM_NETWORK");
  const bool jobAsksForTcp = countFromEnvironment("NCCL_IB_DISABLE").value_or(0) != 0 ||
                             strcasecmp(textFromEnvironment("NCCL_NET").data(), "socket") == 0;
  return chosen == "tcp" || (chosen.empty() && jobAsksForTcp) ? Network::Tcp : Network::Rdma;
}

}  // namespace pgsim
