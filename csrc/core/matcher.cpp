#include "core/matcher.h"

#include <algorithm>

namespace pgsim {
namespace {

bool namesRank(const Fault& fault, const std::optional<Identity>& identity) {
  if (!fault.planIndex) {
    return true;
  }
  if (!identity) {
    return false;
  }
  if (fault.randomPick) {
    return *fault.randomPick % identity->worldSize == static_cast<uint64_t>(identity->rank);
  }
  return fault.ranks.empty() || std::ranges::count(fault.ranks, identity->rank) != 0;
}

bool namesCollective(const Fault& fault, const Moment& moment) {
  const GroupLabel& group = *moment.group;
  return (!fault.op || fault.op == moment.op) && (!fault.seq || fault.seq == moment.seq) &&
         (!fault.group || fault.group == group.name || fault.group == group.description) &&
         (fault.backend == nullptr || fault.backend == group.backend);
}

bool allKeysMatch(const Fault& fault, const Moment& moment) {
  return fault.atCollective == moment.op.has_value() && namesRank(fault, moment.identity) &&
         (!fault.step || fault.step == moment.step) &&
         (!fault.atCollective || namesCollective(fault, moment));
}

}  // namespace

uint64_t Matcher::arm(Fault fault) {
  armed_.push_back({std::move(fault), nextHandle_});
  return nextHandle_++;
}

void Matcher::disarm(const void* backend) {
  armed_.remove_if([&](const Armed& armed) { return armed.fault.backend == backend; });
}

std::vector<Fault> Matcher::match(const Moment& moment, std::optional<uint64_t> only) {
  std::vector<Fault> firing;
  for (Armed& armed : armed_) {
    if (only.value_or(armed.handle) == armed.handle && fires(armed, moment)) {
      fired_.insert(armed.handle);
      firing.push_back(armed.fault);
    }
  }
  return firing;
}

bool Matcher::fires(Armed& armed, const Moment& moment) {
  const Fault& fault = armed.fault;
  const uint64_t wanted = fault.nth.value_or(1);
  if (armed.matches >= wanted || !allKeysMatch(fault, moment)) {
    return false;
  }
  ++armed.matches;
  if (!fault.planIndex) {
    return armed.matches == wanted;
  }
  const std::string which =
      std::to_string(*fault.planIndex) + "/" + std::to_string(moment.identity->rank);
  job_.raiseCounterTo("matched/" + which, static_cast<int64_t>(armed.matches));
  return armed.matches == wanted && job_.counter("fired/" + which).exchange(1) == 0;
}

void Matcher::forgetMatches() {
  for (Armed& armed : armed_) {
    armed.matches = 0;
  }
}

}  // namespace pgsim
