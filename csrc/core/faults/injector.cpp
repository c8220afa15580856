#include "core/faults/injector.h"

#include <pthread.h>

#include <algorithm>
#include <thread>

#include "core/comm/communicator.h"
#include "core/faults/askers.h"
#include "core/faults/effects.h"
#include "core/record/invariant.h"
#include "core/record/outage.h"

namespace pgsim {
namespace {

// These keep the log of a job that runs without end bounded.
constexpr size_t kMaxGroupsLogged = 64;
constexpr int64_t kMaxFiringsLogged = 100;
constexpr int64_t kMomentsLoggedByAllRanks = 40000;
constexpr int64_t kLeastMomentsLoggedByARank = 2000;

bool isLeftToCaller(const Fault& fault) {
  if (fault.trigger == Trigger::File || (fault.inWorker && !fault.seeksWorker())) {
    return true;
  }
  return fault.kind.acts == FaultKind::Acts::UnderCall
             ? fault.trigger == Trigger::Collective
             : fault.kind.acts != FaultKind::Acts::ByEffect;
}

}  // namespace

Injector& Injector::instance() {
  static Injector& injector = *[] {
    pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                   [] {
                     instance().forgetProcess();
                     instance().mutex_.unlock();
                   });
    auto* made = new Injector(Job::instance());
    installCoreEffects(*made);
    return made;
  }();
  return injector;
}

Injector::~Injector() {
  std::unique_lock lock(mutex_);
  closing_ = true;
  while (timerRuns_) {
    lock.unlock();
    Clock::bumpAndWake(timerBell_);
    std::this_thread::yield();
    lock.lock();
  }
}

void Injector::forgetProcess() {
  expected_.reset();
  position_ = {};
  timerRuns_ = false;
  momentsLogged_ = 0;
  opsSeen_.clear();
  groupsSeen_.clear();
  matcher_.forgetMatches();
}

void Injector::setEffect(const std::string& kind, Effect effect) {
  effects_[kind] = std::move(effect);
}

void Injector::apply(const Fault& fault, const void* backend) {
  if (fault.seeksWorker()) {
    return effects_.at(kOnAWorker)(fault, backend);
  }
  // Beforehand, as some effects never return.
  if (!fault.kind.confirmsItself) {
    fault.receipt.confirm();
  }
  effects_.at(fault.kind.name)(fault, backend);
}

uint64_t Injector::arm(Fault fault) {
  std::unique_lock lock(mutex_);
  const bool immediate = !fault.planIndex && fault.trigger == Trigger::Boundary;
  const uint64_t handle = matcher_.arm(std::move(fault));
  hasFaults_ = true;
  startTimer();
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
  const std::lock_guard lock(mutex_);
  takeRankLocked(identity);
}

void Injector::takeRankLocked(Identity identity) {
  position_.identity = identity;
  // The process that the launcher started, of which this may be a descendant.
  const char* launched = std::getenv("PGSIM_LAUNCHED");
  job_.log(events::kRank, identity.rank, identity.worldSize, launched == nullptr ? "" : launched);
}

void Injector::place(int host, int attempt) {
  const std::lock_guard lock(mutex_);
  position_.host = host;
  position_.attempt = attempt;
}

std::optional<int> Injector::rank() {
  const std::lock_guard lock(mutex_);
  return position_.identity ? std::optional(position_.identity->rank) : std::nullopt;
}

// The thread lives only while a fault waits for it.
void Injector::startTimer() {
  if (!matcher_.untilNextTimer(position_)) {
    return;
  }
  if (std::exchange(timerRuns_, true)) {
    return Clock::bumpAndWake(timerBell_);
  }
  std::thread([this] {
    pthread_setname_np(pthread_self(), "pgsim_timer");
    std::unique_lock lock(mutex_);
    for (Timeout left; !closing_ && (left = matcher_.untilNextTimer(position_)); lock.lock()) {
      const uint32_t seen = timerBell_;
      lock.unlock();
      Clock::waitOnWord(timerBell_, seen, std::max(*left, Duration::zero()));
      try {
        reach({.trigger = Trigger::Timer});
      } catch (const std::exception& error) {
        job_.log(events::kError, error.what());
      }
    }
    timerRuns_ = false;
  }).detach();
}

void Injector::startStep() {
  std::unique_lock lock(mutex_);
  ++position_.step;
  reach(lock, {});
}

std::string Injector::setPhase(std::string phase) {
  const std::lock_guard lock(mutex_);
  return std::exchange(position_.phase, std::move(phase));
}

void Injector::enterCall(const std::string& name, const std::string& function) {
  std::unique_lock lock(mutex_);
  position_.calls.insert(name);
  position_.functions[name] = function;
  const bool asksRank = !position_.identity && !expected_ && matcher_.awaitsCallInWorker(name);
  reach(lock, {.trigger = Trigger::Call, .call = name});
  if (asksRank) {
    enterCallInWorker(name);
  }
}

void Injector::startLastingError(const Fault& fault) {
  if (fault.duration && fault.planIndex) {
    Outage(job_.counter(counters::kFilesFailUntil, *fault.planIndex, rank().value()))
        .start(fault.duration);
  }
}

int Injector::lastingErrorAt(const Moment& moment) {
  const std::lock_guard lock(mutex_);
  return matcher_.lastingErrorAt(position_, moment);
}

bool Injector::isNewFileError(const Question& call, int error) {
  const std::string key = std::to_string(error) + nameOf(call.op) + call.subject;
  const std::lock_guard lock(mutex_);
  return std::exchange(lastFileError_, key) != key;
}

void Injector::leaveCall(const std::string& name) {
  const std::lock_guard lock(mutex_);
  position_.calls.extract(name);
}

void Injector::reachLibraryCall(std::string_view op, Communicator& communicator, Batch& call) {
  GroupLabel& label = communicator.label();
  Ticket* ticket = TicketScope::current();
  if (RaceChecker& checker = RaceChecker::instance(); checker.isOn()) {
    call.noteUse(ticket ? ticket->origin : checker.originHere(op.data(), Origin::Kind::Collective),
                 communicator.rank(), communicator.size());
  }
  if (ticket != nullptr) {
    label = ticket->group;
    call.launched = ticket->reachedLibrary;
    std::erase_if(ticket->effects, [&](const CollectiveEffect& effect) {
      return call.take(effect, communicator.rank(), communicator.size());
    });
    call.traceAs(ticket->traced);
  } else if (!isOnHardware_) {
    if (hasFaults()) {
      call.effects = effectsOnDevice(
          reach({.trigger = Trigger::Collective, .op = op, .group = &label, .inLibrary = true}));
    }
    call.traceAs(Trace::instance().begin({}));
  }
}

void Injector::reachCommInit() {
  if (!hasFaults() || isOnHardware_) {
    return;
  }
  Moment moment{.trigger = Trigger::CommInit, .inLibrary = true};
  if (const Ticket* ticket = TicketScope::current()) {
    moment.op = ticket->op;
    moment.group = &ticket->group;
    moment.seq = ticket->seq;
  }
  for (const Fault& fault : reach(moment)) {
    fault.receipt.confirm();
    job_.log(events::kCommFailed, describeCommError(fault));
    throw CommFailure(fault.error, describeCommError(fault));
  }
}

std::vector<Fault> Injector::reach(const Moment& moment) {
  std::unique_lock lock(mutex_);
  return reach(lock, moment);
}

std::vector<Fault> Injector::reach(std::unique_lock<std::mutex>& lock, const Moment& moment,
                                   std::optional<uint64_t> only) {
  PGSIM_ASSERT(lock.owns_lock());
  if (!position_.identity && expected_) {
    takeRankLocked(*expected_);
  }
  if (!timerRuns_) {
    startTimer();
  }
  recordProgress(moment);
  logMoment(moment);
  std::vector<Fault> firing = matcher_.match(position_, moment, only);
  for (Fault& fault : firing) {
    if (fault.planIndex) {
      fault.receipt = receiptFor(fault, moment);
    }
  }
  const void* backendInUse = moment.group == nullptr ? nullptr : moment.group->backend;
  lock.unlock();

  std::ranges::stable_sort(firing, {}, [](const Fault& fault) { return fault.kind.order; });
  for (const Fault& fault : firing) {
    if (!isLeftToCaller(fault)) {
      apply(fault, backendInUse ? backendInUse : fault.backend);
    }
  }
  std::erase_if(firing, std::not_fn(isLeftToCaller));
  return firing;
}

// A firing that had no effect, as when its collective was refused, may come again.
Receipt Injector::receiptFor(const Fault& fault, const Moment& moment) {
  PGSIM_ASSERT(position_.identity.has_value());
  const int index = *fault.planIndex;
  const int rank = position_.identity->rank;
  const auto confirm = [&job = job_, index, rank, kind = fault.kind, step = position_.step,
                        op = std::string(moment.file ? nameOf(moment.file->op) : moment.op),
                        path = std::string(moment.file ? moment.file->subject : ""),
                        seq = moment.seq.value_or(0),
                        function = fault.call ? position_.functions[*fault.call] : ""] {
    ++job.counter(counters::kFired, index);
    if (++job.counter(counters::kLogged, index, rank) <= kMaxFiringsLogged) {
      job.log(events::kFired, index, kind.then == FaultKind::Then::IsKilled,
              kind.breaks == FaultKind::Breaks::Host, rank, step, op, seq, function, path);
    }
  };
  job_.counter(counters::kChosen, index, rank) = 1;
  return {confirm, [&due = job_.counter(counters::kDue, index, rank)] { --due; }};
}

void Injector::logMoment(const Moment& moment) {
  static const auto& names = *new std::map<Trigger, std::string_view>{{Trigger::Boundary, "step"},
                                                                      {Trigger::Phase, "phase"},
                                                                      {Trigger::Call, "call"},
                                                                      {Trigger::Collective, "op"}};
  // What is only read outside the storage is a data set.
  const Question* file = moment.file;
  const bool isListed =
      file ? file->changesStorage || file->isInStorage : names.contains(moment.trigger);
  if (!surveys_ || !position_.identity || moment.outsidePlan || moment.inLibrary || !isListed) {
    return;
  }
  const int64_t most = std::max(kMomentsLoggedByAllRanks / position_.identity->worldSize,
                                kLeastMomentsLoggedByARank);
  if (momentsLogged_ > most) {
    return;
  }
  if (++momentsLogged_ > most) {
    return job_.log(events::kSurveyCut, position_.identity->rank);
  }
  if (file != nullptr) {
    return job_.log(events::kFileMoment, position_.identity->rank, position_.step, nameOf(file->op),
                    file->changesStorage, file->subject, file->newPath);
  }
  job_.log(events::kMoment, position_.identity->rank, names.at(moment.trigger), position_.step,
           position_.phase, moment.call, moment.op);
}

// What lets the supervisor say how close a fault came to firing.
void Injector::recordProgress(const Moment& moment) {
  if (!position_.identity && moment.trigger == Trigger::Call &&
      opsSeen_.emplace(moment.call).second) {
    job_.log(events::kCallOutsideRanks, moment.call);
  }
  if (!position_.identity || moment.outsidePlan) {
    return;
  }
  const int rank = position_.identity->rank;
  const auto noteOnce = [&](const auto& kind, std::string_view name) {
    if (opsSeen_.emplace(std::string(kind.name) + '\0' + std::string(name)).second) {
      job_.log(kind, rank, name);
    }
  };
  if (moment.trigger == Trigger::Boundary) {
    raiseTo(job_.counter(counters::kSteps, rank), position_.step);
  } else if (moment.trigger == Trigger::Phase) {
    noteOnce(events::kPhase, position_.phase);
  } else if (moment.trigger == Trigger::Call) {
    noteOnce(events::kCall, moment.call);
  } else if (moment.trigger == Trigger::Collective) {
    ++job_.counter(counters::kCollectives, rank);
    raiseTo(job_.counter(counters::kSeq, rank), moment.seq.value_or(0));
    noteOnce(events::kOp, moment.op);
    PGSIM_ASSERT(moment.group != nullptr);
    const GroupLabel& group = *moment.group;
    if (!group.name.empty() && groupsSeen_.size() < kMaxGroupsLogged &&
        groupsSeen_.insert(group.name + '\0' + group.description).second) {
      job_.log(events::kGroup, rank, group.name, group.description);
    }
  }
}

}  // namespace pgsim
