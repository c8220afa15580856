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

// pgsim/faults/kind.py explains the traits, and catalogue.py gives each kind its own.
struct FaultKind {
  enum class Acts { ByEffect, UnderCall, InCall, InsteadOfCall };
  enum class Breaks { Rank, Link, Host, Store, Job };
  enum class Then { GoesOn, Blocks, IsKilled, Exits, Raises };

  std::string name;
  Acts acts = Acts::ByEffect;
  Breaks breaks = Breaks::Rank;
  int order = 0;  // Among faults that fire together, the lowest acts first.
  Then then = Then::GoesOn;
  bool needsTorch = false;
  bool confirmsItself = false;

  // Whether it fires for all ranks at once.
  bool isJobWide() const { return breaks != Breaks::Rank; }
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
  File,
};

struct Identity {
  int rank;
  int worldSize;
};

struct Fault {
  FaultKind kind;

  // Its place in the job's plan, which makes its firings count across processes. A fault with none
  // is local to this process.
  std::optional<int> planIndex;
  // Feeds every random choice that it makes.
  uint64_t salt = 0;

  // A fault of the plan names ranks and hosts. An empty list means all.
  std::vector<int> ranks;
  bool randomRank = false;
  std::vector<int> hosts;
  // If set, the fault concerns this backend alone.
  const void* backend = nullptr;

  Trigger trigger = Trigger::Boundary;
  std::optional<std::string> op;
  std::optional<std::string> group;
  std::optional<uint64_t> seq;
  std::optional<uint64_t> step;
  std::optional<std::string> phase;
  std::optional<std::string> call;
  std::optional<std::string> io;
  std::optional<std::string> path;
  // Which processes it strikes.
  bool inRank = true;
  bool inWorker = false;
  std::optional<int> attempt;
  std::optional<TimePoint> notBefore;
  std::optional<int> afterPlanIndex;
  Duration afterDelay{};
  double chance = 1;
  std::optional<uint64_t> nth;
  int64_t times = 1;

  // What it does. Each comes from a key, and a kind without that key leaves it as it is.
  Timeout duration;
  CommError error = CommError::None;
  std::optional<Corruption> corruption;
  std::string message;
  int signal = SIGKILL;
  int exitCode = 1;
  bool holdsGil = false;
  std::vector<int> between;
  Timeout detect;
  int fileError = 0;
  double stretch = 0;
  // A program that carries it out.
  std::vector<std::string> helper;

  // All its fields as JSON, for the effects that are written in Python.
  std::string json;
  // Set in the copy that a match hands out.
  Receipt receipt;

  // Whether it fires at a moment of the rank's own, and acts on a worker from outside.
  bool seeksWorker() const {
    return inWorker && trigger != Trigger::File && trigger != Trigger::Call;
  }
};

// Leaves out the faults that do not act on the device.
std::vector<CollectiveEffect> effectsOnDevice(const std::vector<Fault>& faults);

// The library's last-error text. It says that the error was planned, so nobody debugs a network.
std::string describeCommError(const Fault& fault);

}  // namespace pgsim
