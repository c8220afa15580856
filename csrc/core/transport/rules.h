// What differs between the vendors' libraries of collectives. Each stand-in gives its own values,
// and cites their source. Every rank of a communicator must have the same.
#pragma once

#include <cstddef>
#include <string>

#include "core/base/clock.h"

namespace pgsim {

enum class Network { Rdma, Tcp };

// Linux's default for tcp_retries2, by its ip-sysctl documentation.
constexpr Duration kTcpRetries = std::chrono::milliseconds(924'600);

// How long an RDMA card repeats a write: 4.096 microseconds times 2 to the `exponent`, for each
// retry. An exponent of 0, or of 32 and up, means for ever.
Timeout rdmaRetries(size_t exponent, size_t retries);

struct Rules {
  Timeout joinLimit{};
  Timeout connectLimit{};
  // Past this the communicator and the device fail, with the text that `describeTimeout` gives.
  Timeout batchLimit{};
  std::string (*describeTimeout)() = nullptr;
  // How long a rank knocks at a peer that has left. With none, only the limits above end that.
  Timeout refusalTime{};
  bool allowsSharedDevice = false;

  // A send of up to this size completes before it is received.
  size_t bufferedSendBytes = 1 << 20;
  // Whether a message of no elements takes its turn among a pair's messages.
  bool countsEmptyMessages = true;
  // Whether a rank that needs no data, such as a broadcast's root, may go on without its peers.
  bool runsAhead = true;
  // Whether ranks that disagree on a call complete with wrong values. If not, they hang.
  bool mismatchCorrupts = false;

  Network network = Network::Rdma;
  // How long a write that gets no answer is repeated before it fails.
  Timeout retries{};
};

// Applies --mismatch and --send-buffer.
Rules withOptionsOfJob(Rules rules);
// By --network, or else by NCCL's own variables.
Network networkOfJob();

}  // namespace pgsim
