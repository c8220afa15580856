// A fault as the ranks hold it. The plan has been validated by then.
#pragma once

#include <csignal>
#include <string>
#include <vector>

#include "core/clock.h"
#include "core/comm_error.h"
#include "core/device_health.h"

namespace pgsim {

enum class FaultKind { Hang, CommError, WatchdogStall, DumpStall, Kill, Uce, DeviceError };

struct Identity {
  int rank;
  int worldSize;
};

struct Fault {
  FaultKind kind = FaultKind::Hang;

  // Its place in the job's plan, which makes it fire once per job. A fault with none is local to
  // this process.
  std::optional<int> planIndex;
  // A fault of the plan names ranks: these, or else `randomPick` modulo the world size, or else
  // all.
  std::vector<int> ranks;
  std::optional<uint64_t> randomPick;
  // If set, the fault concerns this backend alone.
  const void* backend = nullptr;

  bool atCollective = false;
  std::optional<std::string> op;
  std::optional<std::string> group;
  std::optional<uint64_t> seq;
  std::optional<uint64_t> step;
  std::optional<uint64_t> nth;

  Timeout duration;
  CommError error = CommError::Remote;
  DeviceError deviceError = DeviceError::None;
  int signal = SIGKILL;
};

// What a fault does to a collective when its turn on the device comes: report `error`, if any, and
// hold it.
struct CollectiveEffect {
  Timeout holdFor;
  CommError error = CommError::None;
  std::string message{};
};

}  // namespace pgsim
