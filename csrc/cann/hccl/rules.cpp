// HCCL's own rules on an Ascend 910B, as read in the source of hcomm 8.5. The paths are under its
// src/.
#include "cann/hccl/common.h"
#include "core/base/counts.h"

namespace pgsim::hccl {
namespace {

using Seconds = std::chrono::duration<double>;

// The value of a variable, which HCCL refuses outside its range (ParseLinkConnTimeOut and the
// functions beside it, in platform/common/externalinput.cc).
double setting(const char* name, int otherwise, int least, int most, bool isWhole = true) {
  const std::string_view text = textFromEnvironment(name);
  if (text.empty()) {
    return otherwise;
  }
  char* end = nullptr;
  const double value = std::strtod(text.data(), &end);
  if (text.find_first_not_of(isWhole ? "0123456789" : "0123456789.") != text.npos || *end != '\0' ||
      value < least || value > most) {
    throw Refusal{HCCL_E_PARA, "EI0001",
                  std::string("Environment variable [") + name + "] is invalid. Reason: it is " +
                      std::string(text) + ", and must be a number from " + std::to_string(least) +
                      " to " + std::to_string(most) + "."};
  }
  return value;
}

// Zero means for ever.
Timeout limitOf(double seconds) {
  return seconds > 0 ? Timeout(std::chrono::duration_cast<Duration>(Seconds(seconds)))
                     : std::nullopt;
}

std::string describeExecTimeout() {
  return cann::errorReport(
      "EI0002",
      "The wait execution of the Notify register times out. Reason: The Notify "
      "register has not received the Notify record from remote rank: [unknown].");
}

}  // namespace

Rules rulesOfJob(const HcclCommConfig* config) {
  Rules rules;
  const double connect = setting("HCCL_CONNECT_TIMEOUT", 120, 120, 7200);
  // The ranks that have come give the root 20 s more (topoinfo_exchange_base.cc).
  rules.joinLimit = limitOf(connect + 20);
  rules.connectLimit = limitOf(connect);

  double execute = setting("HCCL_EXEC_TIMEOUT", 1836, 0, INT32_MAX, /*isWhole=*/false);
  execute = config != nullptr && config->hcclExecTimeOut >= 0 ? config->hcclExecTimeOut : execute;
  // By the documentation of HCCL_EXEC_TIMEOUT.
  constexpr double kLongestOnVectorCores = 1091;
  if (textFromEnvironment("HCCL_OP_EXPANSION_MODE") == "AIV" &&
      (execute == 0 || execute > kLongestOnVectorCores)) {
    execute = kLongestOnVectorCores;
  }
  rules.batchLimit = limitOf(execute);
  rules.describeTimeout = describeExecTimeout;

  // A sender first waits for its receiver's acknowledgement, at every size
  // (SendReceive::SendRunAsync), and so does a root (ScatterMesh::RunAsync).
  rules.bufferedSendBytes = 0;
  rules.runsAhead = false;
  rules.countsEmptyMessages = false;
  rules.retries = rdmaRetries(static_cast<size_t>(setting("HCCL_RDMA_TIMEOUT", 20, 5, 20)),
                              static_cast<size_t>(setting("HCCL_RDMA_RETRY_CNT", 7, 1, 7)));
  return withOptionsOfJob(rules);
}

// One buffer for input and one for output, by the documentation of HCCL_BUFFSIZE.
size_t bufferBytesOf(const HcclCommConfig* config) {
  const bool isGiven =
      config != nullptr && config->hcclBufferSize != HCCL_COMM_BUFFSIZE_CONFIG_NOT_SET;
  const auto megabytes = static_cast<size_t>(
      isGiven ? config->hcclBufferSize
              : setting("HCCL_BUFFSIZE", HCCL_COMM_DEFAULT_BUFFSIZE, 1, INT32_MAX));
  return 2 * megabytes << 20;
}

}  // namespace pgsim::hccl
