// A fault as the ranks hold it. The plan has been validated by then.
#pragma once

#include <csignal>
#include <string>
#include <vector>

#include "core/base/clock.h"
#include "core/base/receipt.h"
#include "core/comm/collective_effect.h"
#include "core/numerics/corruption.h"

namespace pgsim {

// In the order in which faults that fire together act: those that leave the call come last.
enum class FaultKind {
  Hang,
  CommError,
  InitError,
  Skip,
  Corrupt,
  Slow,
  DeviceError,
  Uce,
  WatchdogStall,
  DumpStall,
  LinkDown,
  StoreDown,
  Stall,
  HostDown,
  Kill,
  Exit,
  Oom,
  Raise,
};

// The kind of moment at which a fault fires.
enum class Trigger {
  Boundary,  // Joining the job, or starting a step.
  Phase,
  Call,
  Gradient,
  Collective,
  CommInit,
  Timer,
};

struct Identity {
  int rank;
  int worldSize;
};

struct Fault {
  FaultKind kind = FaultKind::Hang;

  // Its place in the job's plan, which makes its firings count across processes. A fault with none
  // is local to this process.
  std::optional<int> planIndex;
  // Feeds every random choice that it makes.
  uint64_t salt = 0;

  // A fault of the plan names ranks and hosts. An empty list means all.
  std::vector<int> ranks;
  bool randomRank = false;
  std::vector<int> hosts;
  // Whether it acts on a link, a host or the store, and so fires for all ranks at once.
  bool jobWide = false;
  // If set, the fault concerns this backend alone.
  const void* backend = nullptr;

  Trigger trigger = Trigger::Boundary;
  std::optional<std::string> op;
  std::optional<std::string> group;
  std::optional<uint64_t> seq;
  std::optional<uint64_t> step;
  std::optional<std::string> phase;
  std::optional<std::string> call;
  std::optional<int> attempt;
  std::optional<TimePoint> notBefore;
  std::optional<int> afterPlanIndex;
  double chance = 1;
  std::optional<uint64_t> nth;
  int64_t times = 1;

  Timeout duration;
  CommError error = CommError::Remote;
  Corruption corruption;
  std::string message;
  int signal = SIGKILL;
  int exitCode = 1;
  bool holdsGil = false;
  std::vector<int> between;
  Duration detect{};

  // All its fields as JSON, for the effects that are written in Python.
  std::string json;
  // Set in the copy that a match hands out.
  Receipt receipt;
};

// Leaves out the faults that do not act on the device.
std::vector<CollectiveEffect> effectsOnDevice(const std::vector<Fault>& faults);

// The library's last-error text. It says that the error was planned, so nobody debugs a network.
std::string describeCommError(const Fault& fault);

}  // namespace pgsim
