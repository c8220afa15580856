// NCCL's own rules, as read in the source of 2.30.7. The paths are under its src/.
#include "core/base/counts.h"
#include "cuda/nccl/common.h"

namespace pgsim::nccl {
namespace {

// One connection's buffers for the three protocols (computeBuffSizes, in init.cc).
constexpr size_t kConnectionBytes = 9 << 20;
// Assumed: the rings and trees of a few channels.
constexpr size_t kCollectiveConnections = 8;

size_t setting(const char* name, size_t otherwise) {
  return countFromEnvironment(name).value_or(otherwise);
}

}  // namespace

Rules rulesOfJob() {
  Rules rules;
  // Each sleep is longer than the last by one step (socketConnectCheck, in os/linux.cc).
  const size_t tries = setting("NCCL_SOCKET_RETRY_CNT", 34);
  rules.refusalTime = std::chrono::milliseconds(setting("NCCL_SOCKET_RETRY_SLEEP_MSEC", 100) *
                                                tries * (tries + 1) / 2);
  // initTransportsRank, in init.cc.
  rules.allowsSharedDevice = setting("NCCL_MULTI_RANK_GPU_ENABLE", 0) != 0;
  rules.network = networkOfJob();
  // The defaults are in transport/net_ib/connect.cc.
  rules.retries = rules.network == Network::Tcp ? kTcpRetries
                                                : rdmaRetries(setting("NCCL_IB_TIMEOUT", 20),
                                                              setting("NCCL_IB_RETRY_CNT", 7));
  return withOptionsOfJob(rules);
}

// ncclPrepareTasks, in enqueue.cc, connects at the first collective of each algorithm. Which
// algorithm a call gets depends on the machine, so only the first of all is certain to connect.
Connection connectionOfCollectives() {
  return {Connection::With::Everyone, 0, kCollectiveConnections * kConnectionBytes};
}

// p2pTaskAppend, in enqueue.cc, and ncclTransportP2pSetup, in transport.cc.
Connection connectionOf(const Transfer& transfer) {
  return transfer.direction == Transfer::Direction::Send
             ? Connection{Connection::With::Receiver, transfer.peer}
             : Connection{Connection::With::Sender, transfer.peer, kConnectionBytes};
}

}  // namespace pgsim::nccl
