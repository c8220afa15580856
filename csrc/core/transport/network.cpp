#include "core/transport/network.h"

#include <algorithm>

#include "core/record/invariant.h"

namespace pgsim {

Link::Link(Job& job, int oneHost, int otherHost)
    : ends_(std::minmax(oneHost, otherHost)),
      outage_(job.counter(counters::kLinkDownUntil, ends_.first, ends_.second)),
      cutAt_(job.counter(counters::kLinkCutAt, ends_.first, ends_.second)),
      detect_(job.counter(counters::kLinkDetect, ends_.first, ends_.second)),
      carriesSockets_(job.counter(counters::kLinkCarriesSockets, ends_.first, ends_.second)) {}

void Link::cut(Timeout duration, Timeout detect, bool carriesSockets) {
  PGSIM_ASSERT(ends_.first != ends_.second);
  if (!isCut()) {
    cutAt_ = Outage::ticksOf(Clock::now());
  }
  detect_ = detect ? detect->count() : -1;
  carriesSockets_ = carriesSockets;
  outage_.start(duration);
}

bool Link::hasFailedFor(TimePoint start, Timeout retries) const {
  if (detect_ >= 0) {
    retries = Duration(detect_);
  }
  return isCut() && retries &&
         Outage::ticksOf(Clock::now()) >=
             std::max(Outage::ticksOf(start), cutAt_.load()) + retries->count();
}

std::string Link::describe() const {
  return "the link between hosts " + std::to_string(ends_.first) + " and " +
         std::to_string(ends_.second) + " was cut by pgsim";
}

bool hasHostFallenSilent(Job& job, int host, TimePoint since) {
  return Outage(job.counter(counters::kHostDownUntil, host)).lasts() ||
         job.counter(counters::kPowerLostAt, host) > Outage::ticksOf(since);
}

std::vector<Link> linksAmong(Job& job, const std::set<int>& hosts) {
  std::vector<Link> links;
  for (auto one = hosts.begin(); one != hosts.end(); ++one) {
    for (auto other = std::next(one); other != hosts.end(); ++other) {
      links.emplace_back(job, *one, *other);
    }
  }
  return links;
}

}  // namespace pgsim
