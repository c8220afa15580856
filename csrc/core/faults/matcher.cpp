#include "core/faults/matcher.h"

#include <fnmatch.h>

#include <algorithm>
#include <cerrno>

#include "core/record/outage.h"

namespace pgsim {
namespace {

// Another process cannot wake this one when the fault that it waits for fires.
constexpr auto kChainPollInterval = std::chrono::milliseconds(20);

bool listsOrIsEmpty(const std::vector<int>& list, int value) {
  return list.empty() || std::ranges::count(list, value) != 0;
}

bool namesProcess(const Fault& fault, const Position& position) {
  if (!fault.planIndex) {
    return true;
  }
  if (!position.identity || fault.attempt.value_or(position.attempt) != position.attempt) {
    return false;
  }
  const auto [rank, worldSize] = *position.identity;
  return (fault.randomRank ? fault.salt % worldSize == static_cast<uint64_t>(rank)
                           : listsOrIsEmpty(fault.ranks, rank)) &&
         listsOrIsEmpty(fault.hosts, position.host);
}

bool namesCollective(const Fault& fault, const Moment& moment) {
  static const auto& unknown = *new GroupLabel;
  const GroupLabel& group = moment.group == nullptr ? unknown : *moment.group;
  return (!fault.op || fault.op == moment.op) && (!fault.seq || fault.seq == moment.seq) &&
         (!fault.group || fault.group == group.name || fault.group == group.description) &&
         (fault.backend == nullptr || moment.group == nullptr || fault.backend == group.backend);
}

bool namesFile(const Fault& fault, const Moment& moment) {
  if (moment.file == nullptr) {
    return true;
  }
  const Question& call = *moment.file;
  const auto matches = [&](const char* path) {
    return *path != '\0' && fnmatch(fault.path->c_str(), path, FNM_NOESCAPE) == 0;
  };
  const bool needsRoom = fault.fileError == ENOSPC || fault.fileError == EDQUOT;
  return (!fault.io || fault.io == nameOf(call.op)) && (call.changesStorage || !needsRoom) &&
         (!fault.path || matches(call.subject) || matches(call.newPath));
}

bool namesAsker(const Fault& fault, const Moment& moment) {
  return moment.inWorker ? fault.inWorker : fault.inRank || fault.seeksWorker();
}

bool namesPlace(const Fault& fault, const Position& position, const Moment& moment) {
  const bool inCall =
      !fault.call || (moment.trigger == Trigger::Call ? fault.call == moment.call
                                                      : position.calls.contains(*fault.call));
  return inCall && fault.step.value_or(position.step) == position.step &&
         (!fault.phase || fault.phase == position.phase);
}

// A fault must not count as fired where it would have no effect.
bool canActAt(const Fault& fault, const Moment& moment) {
  if (fault.corruption && moment.trigger == Trigger::Collective) {
    const bool onInput = fault.corruption->in == Corruption::In::Input;
    return canCorrupt(*fault.corruption, onInput ? moment.input : moment.output);
  }
  return !(moment.inLibrary && fault.kind.needsTorch);
}

// In [0, 1), and the same for the same arguments.
double draw(uint64_t salt, int rank, int64_t ordinal) {
  uint64_t bits = salt;
  for (const uint64_t part : {uint64_t(rank), uint64_t(ordinal), uint64_t{0}}) {
    bits = (bits + part + 1) * 0x9E3779B97F4A7C15;
    bits ^= bits >> 29;
  }
  return static_cast<double>(bits >> 11) * 0x1p-53;
}

}  // namespace

uint64_t Matcher::arm(Fault fault) {
  armed_.push_back({std::move(fault), nextHandle_});
  return nextHandle_++;
}

void Matcher::disarm(const void* backend) {
  armed_.remove_if([&](const Armed& armed) { return armed.fault.backend == backend; });
}

std::vector<Fault> Matcher::match(const Position& position, const Moment& moment,
                                  std::optional<uint64_t> only) {
  std::vector<Fault> firing;
  for (Armed& armed : armed_) {
    if (only.value_or(armed.handle) == armed.handle && fires(armed, position, moment)) {
      fired_.insert(armed.handle);
      firing.push_back(armed.fault);
    }
  }
  return firing;
}

int Matcher::lastingErrorAt(const Position& position, const Moment& moment) const {
  for (const Armed& armed : armed_) {
    const Fault& fault = armed.fault;
    if (fault.fileError != 0 && fault.duration && fault.planIndex && position.identity &&
        moment.file != nullptr && namesFile(fault, moment) && namesAsker(fault, moment) &&
        Outage(job_.counter(counters::kFilesFailUntil, *fault.planIndex, position.identity->rank))
            .lasts()) {
      return fault.fileError;
    }
  }
  return 0;
}

bool Matcher::awaitsCallInWorker(const std::string& name) const {
  return std::ranges::any_of(armed_, [&](const Armed& armed) {
    return armed.fault.trigger == Trigger::Call && armed.fault.inWorker && armed.fault.call == name;
  });
}

std::optional<TimePoint> Matcher::dueTime(const Fault& fault) const {
  if (!fault.afterPlanIndex) {
    return fault.notBefore.value_or(TimePoint{});
  }
  const int64_t claimedAt = job_.counter(counters::kClaimedAt, *fault.afterPlanIndex);
  return claimedAt == 0 ? std::nullopt
                        : std::optional(TimePoint(Duration(claimedAt)) + fault.afterDelay);
}

bool Matcher::isDue(const Fault& fault) const {
  const std::optional<TimePoint> due = dueTime(fault);
  return due && (*due == TimePoint{} || Clock::now() >= *due);
}

bool Matcher::fires(Armed& armed, const Position& position, const Moment& moment) {
  const Fault& fault = armed.fault;
  if (fault.trigger != moment.trigger || (moment.outsidePlan && fault.planIndex) ||
      !namesProcess(fault, position) || !namesPlace(fault, position, moment) ||
      !namesCollective(fault, moment) || !namesFile(fault, moment) || !namesAsker(fault, moment) ||
      !canActAt(fault, moment) || !isDue(fault) ||
      (fault.trigger == Trigger::Timer && armed.draws != 0)) {
    return false;
  }
  const int rank = position.identity ? position.identity->rank : 0;
  ++armed.draws;
  // Counted across attempts, so that a restart does not repeat the same luck.
  const int64_t ordinal =
      fault.planIndex ? ++job_.counter(counters::kDrawn, *fault.planIndex, rank) : armed.draws;
  if (draw(fault.salt, rank, ordinal) >= fault.chance) {
    return false;
  }
  ++armed.matches;
  if (fault.planIndex) {
    raiseTo(job_.counter(counters::kMatched, *fault.planIndex, rank), armed.matches);
  }
  if (fault.nth.value_or(armed.matches) != armed.matches) {
    return false;
  }
  return fault.planIndex ? claimFiring(fault, rank) : armed.firings++ < fault.times;
}

bool Matcher::claimFiring(const Fault& fault, int rank) {
  Counter& due = job_.counter(counters::kDue, *fault.planIndex, rank);
  const int64_t ordinal = ++due;
  if (ordinal > fault.times) {
    --due;
    return false;
  }
  int64_t never = 0;
  job_.counter(counters::kClaimedAt, *fault.planIndex)
      .compare_exchange_strong(never, Outage::ticksOf(Clock::now()));
  Counter& total = job_.counter(counters::kClaimed, *fault.planIndex);
  if (!fault.kind.isJobWide()) {
    ++total;
    return true;
  }
  // The Nth firing belongs to the first rank for which it is due for the Nth time.
  int64_t before = ordinal - 1;
  return total.compare_exchange_strong(before, ordinal);
}

Timeout Matcher::untilNextTimer(const Position& position) const {
  Timeout soonest;
  for (const Armed& armed : armed_) {
    const Fault& fault = armed.fault;
    if (fault.trigger == Trigger::Timer && armed.draws == 0 && namesProcess(fault, position)) {
      const std::optional<TimePoint> due = dueTime(fault);
      const Duration left = due ? *due - Clock::now() : kChainPollInterval;
      soonest = std::min(soonest.value_or(left), left);
    }
  }
  return soonest;
}

void Matcher::forgetMatches() {
  for (Armed& armed : armed_) {
    armed.matches = 0;
    armed.draws = 0;
  }
}

}  // namespace pgsim
