#include "core/order/race_log.h"

namespace pgsim {
namespace {

std::string_view kindOf(const Race& race) {
  if (race.reuse != Race::Reuse::None) {
    return "reuse_after_free";
  }
  if (race.first.mode == Access::kRead) {
    return "write_after_read";
  }
  return race.second.mode == Access::kRead ? "read_after_write" : "write_after_write";
}

std::string_view missingCallOf(const Race& race) {
  if (race.second.isOnHost) {
    return "synchronize";
  }
  if (race.reuse == Race::Reuse::AfterOtherStream) {
    return "record_stream";
  }
  const bool hasWork = race.first.origin.kind == Origin::Kind::AsyncCollective;
  return hasWork && race.reuse == Race::Reuse::None ? "wait" : "wait_stream";
}

std::string_view streamOf(const Race::Side& side) {
  if (side.isOnHost) {
    return "the host";
  }
  if (!side.stream.empty()) {
    return side.stream;
  }
  return side.origin.kind == Origin::Kind::Operator ? "another stream" : "the collective's stream";
}

}  // namespace

void RaceLog::add(const Race& race) {
  const auto keyOf = [](const Race::Side& side) {
    return SideKey{side.origin.op, side.origin.stack, side.mode};
  };
  Counter*& count = counts_[{keyOf(race.first), keyOf(race.second), race.reuse}];
  if (count == nullptr) {
    count = &logOnce(race);
  }
  ++*count;
}

Counter& RaceLog::logOnce(const Race& race) {
  const Race::Side& first = race.first;
  const Race::Side& second = race.second;
  const StackText before = describe_(first.origin.stack);
  const StackText after = describe_(second.origin.stack);
  const std::string text = std::string(kindOf(race)) + first.origin.op + before.frames + '\0' +
                           second.origin.op + after.frames;
  const auto key = static_cast<int64_t>(std::hash<std::string>()(text) >> 1);
  Counter& count = job_.counter(counters::kRaces, key);
  // Two ranks may both see none. That repeats a line, where a kill between the two would lose it.
  if (count == 0 && ++job_.counter(counters::kRacePairs) <= kMostPairs) {
    job_.log(events::kRace, key, kindOf(race), missingCallOf(race), first.origin.op, first.mode,
             streamOf(first), before.source, before.frames, second.origin.op, second.mode,
             streamOf(second), after.source, after.frames);
  }
  job_.log(events::kRaceMet, key);
  return count;
}

}  // namespace pgsim
