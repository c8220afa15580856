// The links between the job's hosts.
#pragma once

#include <vector>

#include "core/record/outage.h"

namespace pgsim {

class Link {
 public:
  Link(Job& job, int oneHost, int otherHost);

  void cut(Timeout duration, Duration detect);
  bool isCut() const { return outage_.lasts(); }
  bool endsAt(int host) const { return host == ends_.first || host == ends_.second; }
  bool joins(int one, int other) const { return one != other && endsAt(one) && endsAt(other); }
  // Whether an end that has needed it since `start` has run out of retries.
  bool hasFailedFor(TimePoint start) const;
  std::string describe() const;

 private:
  std::pair<int, int> ends_;
  Outage outage_;
  Counter& cutAt_;
  Counter& detect_;
};

std::vector<Link> linksAmong(Job& job, const std::set<int>& hosts);

}  // namespace pgsim
