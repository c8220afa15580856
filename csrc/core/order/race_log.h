#pragma once

#include <functional>
#include <map>
#include <string>
#include <tuple>

#include "core/order/access.h"
#include "core/record/job.h"

namespace pgsim {

struct StackText {
  std::string source;  // The user's file and line.
  std::string frames;  // A line for each, the innermost first.
};

// Puts races into the job's record: each pair of stacks once, with a count that all ranks share.
// It is for one thread at a time.
class RaceLog {
 public:
  // Past this many pairs in the whole job, the rest are only counted.
  static constexpr int64_t kMostPairs = 1000;

  RaceLog(Job& job, std::function<StackText(uint32_t stack)> describe)
      : job_(job), describe_(std::move(describe)) {}

  void add(const Race& race);

 private:
  using SideKey = std::tuple<const char*, uint32_t, Access::Mode>;

  Counter& logOnce(const Race& race);

  Job& job_;
  const std::function<StackText(uint32_t)> describe_;
  std::map<std::tuple<SideKey, SideKey, Race::Reuse>, Counter*> counts_;
};

}  // namespace pgsim
