// The links between the job's hosts.
#pragma once

#include <vector>

#include "core/record/outage.h"

namespace pgsim {

class Link {
 public:
  Link(Job& job, int oneHost, int otherHost);

  // `detect`, if given, replaces the ends' own retries. `carriesSockets` says whether the store and
  // Gloo use this link too, and not a network of their own.
  void cut(Timeout duration, Timeout detect, bool carriesSockets);
  bool isCut() const { return outage_.lasts(); }
  bool cutsSockets() const { return isCut() && carriesSockets_ != 0; }
  bool hasDropped(TimePoint sentAt) const { return isCut() && Outage::ticksOf(sentAt) >= cutAt_; }
  bool endsAt(int host) const { return host == ends_.first || host == ends_.second; }
  bool joins(int one, int other) const { return one != other && endsAt(one) && endsAt(other); }
  // Whether an end that has needed it since `start` has run out of retries.
  bool hasFailedFor(TimePoint start, Timeout retries) const;
  std::string describe() const;

 private:
  Job& job_;
  std::pair<int, int> ends_;
  Outage outage_;
  Counter& cutAt_;
  Counter& detect_;  // Negative if the ends decide.
  Counter& carriesSockets_;
};

// Whether the host's processes of that time have ended with no word to their peers.
bool hasHostFallenSilent(Job& job, int host, TimePoint since);
// Only those that have been cut at some time, as there are far fewer of them than pairs of hosts.
std::vector<Link> cutLinksAmong(Job& job, const std::set<int>& hosts);

}  // namespace pgsim
