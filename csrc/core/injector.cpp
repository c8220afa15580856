#include "core/injector.h"

#include <pthread.h>
#include <unistd.h>

#include "core/host.h"

namespace pgsim {
namespace {

// Keeps the log of a job that makes groups without end bounded.
constexpr size_t kMaxGroupsLogged = 64;

// The library's last-error text. It says that the error was planned, so nobody debugs a network.
std::string describeInjectedError(CommError error) {
  switch (error) {
    case CommError::Remote:
      return "Connection closed by remote peer (injected by pgsim)";
    case CommError::System:
      return "A system call failed (injected by pgsim)";
    default:
      return "An internal check failed (injected by pgsim)";
  }
}

}  // namespace

Injector& Injector::instance() {
  static Injector& injector = *[] {
    pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                   [] {
                     instance().forgetProcess();
                     instance().mutex_.unlock();
                   });
    return new Injector(Job::instance());
  }();
  return injector;
}

void Injector::forgetProcess() {
  expected_.reset();
  identity_.reset();
  step_ = 0;
  opsSeen_.clear();
  groupsSeen_.clear();
  matcher_.forgetMatches();
}

void Injector::setEffect(FaultKind kind, Effect effect) { effects_[kind] = std::move(effect); }

uint64_t Injector::arm(Fault fault) {
  std::unique_lock lock(mutex_);
  const bool immediate = !fault.planIndex;
  const uint64_t handle = matcher_.arm(std::move(fault));
  hasFaults_ = true;
  if (immediate) {
    reach(lock, {}, handle);
  }
  return handle;
}

void Injector::disarm(const void* backend) {
  const std::lock_guard lock(mutex_);
  matcher_.disarm(backend);
  hasFaults_ = !matcher_.empty();
}

bool Injector::hasFired(uint64_t handle) {
  const std::lock_guard lock(mutex_);
  return matcher_.hasFired(handle);
}

void Injector::expect(Identity identity) {
  const std::lock_guard lock(mutex_);
  expected_ = identity;
}

void Injector::takeRank(Identity identity) {
  identity_ = identity;
  // The process that the launcher started, of which this may be a descendant.
  const char* launched = std::getenv("PGSIM_LAUNCHED");
  job_.log("rank", {{"rank", identity.rank},
                    {"world_size", identity.worldSize},
                    {"launched", launched == nullptr ? "" : launched}});
}

void Injector::join(Identity identity) {
  std::unique_lock lock(mutex_);
  takeRank(identity);
  reach(lock, {});
}

std::optional<int> Injector::rank() {
  const std::lock_guard lock(mutex_);
  return identity_ ? std::optional(identity_->rank) : std::nullopt;
}

void Injector::startStep() {
  std::unique_lock lock(mutex_);
  ++step_;
  reach(lock, {});
}

std::vector<CollectiveEffect> Injector::reachCollective(std::string_view libraryOp,
                                                        GroupLabel& label) {
  Ticket* ticket = Ticket::current();
  if (ticket != nullptr && !ticket->punch()) {
    return ticket->takeEffects();
  }
  if (!hasFaults()) {
    return {};
  }
  Moment moment{.op = libraryOp, .group = &label};
  std::unique_lock lock(mutex_);
  if (ticket != nullptr) {
    label = ticket->group;
    moment.op = ticket->op;
    moment.seq = ticket->sequenceNumber();
  }
  return reach(lock, moment);
}

std::vector<CollectiveEffect> Injector::reach(std::unique_lock<std::mutex>& lock, Moment moment,
                                              std::optional<uint64_t> only) {
  if (!identity_ && expected_) {
    takeRank(*expected_);
  }
  moment.identity = identity_;
  moment.step = step_;
  recordProgress(moment);
  const std::vector<Fault> firing = matcher_.match(moment, only);
  const void* backendInUse = moment.group == nullptr ? nullptr : moment.group->backend;
  lock.unlock();

  for (const Fault& fault : firing) {
    if (fault.planIndex) {
      job_.log("fired", {{"fault", *fault.planIndex},
                         {"rank", moment.identity->rank},
                         {"step", static_cast<int64_t>(moment.step)},
                         {"op", moment.op.value_or("")},
                         {"seq", static_cast<int64_t>(moment.seq.value_or(0))}});
    }
  }

  std::vector<CollectiveEffect> effects;
  for (const Fault& fault : firing) {
    switch (fault.kind) {
      case FaultKind::Hang:
        effects.push_back({.holdFor = fault.duration});
        break;
      case FaultKind::CommError:
        effects.push_back({std::nullopt, fault.error, describeInjectedError(fault.error)});
        break;
      case FaultKind::WatchdogStall:
      case FaultKind::DumpStall:
      case FaultKind::Uce:
      case FaultKind::DeviceError:
        effects_.at(fault.kind)(fault, backendInUse ? backendInUse : fault.backend);
        break;
      case FaultKind::Kill:
        if (fault.duration) {
          Host::instance().keepDevicesInUseBusy(*fault.duration);
        }
        kill(getpid(), fault.signal);
        break;
    }
  }
  return effects;
}

// What lets the supervisor say how close a fault came to firing.
void Injector::recordProgress(const Moment& moment) {
  if (!identity_) {
    return;
  }
  const std::string rank = std::to_string(identity_->rank);
  if (!moment.op) {
    job_.raiseCounterTo("steps/" + rank, static_cast<int64_t>(step_));
    return;
  }
  ++job_.counter("collectives/" + rank);
  job_.raiseCounterTo("seq/" + rank, static_cast<int64_t>(moment.seq.value_or(0)));
  if (opsSeen_.emplace(*moment.op).second) {
    job_.log("op", {{"rank", identity_->rank}, {"op", *moment.op}});
  }
  const GroupLabel& group = *moment.group;
  if (!group.name.empty() && groupsSeen_.size() < kMaxGroupsLogged &&
      groupsSeen_.insert(group.name + '\0' + group.description).second) {
    job_.log("group",
             {{"rank", identity_->rank}, {"name", group.name}, {"description", group.description}});
  }
}

}  // namespace pgsim
