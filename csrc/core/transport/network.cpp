#include "core/transport/network.h"

#include <algorithm>

#include "core/record/invariant.h"

namespace pgsim {

Link::Link(Job& job, int oneHost, int otherHost)
    : job_(job),
      ends_(std::minmax(oneHost, otherHost)),
      outage_(job.counter(counters::kLinkDownUntil, ends_.first, ends_.second)),
      cutAt_(job.counter(counters::kLinkCutAt, ends_.first, ends_.second)),
      detect_(job.counter(counters::kLinkDetect, ends_.first, ends_.second)),
      carriesSockets_(job.counter(counters::kLinkCarriesSockets, ends_.first, ends_.second)) {}

void Link::cut(Timeout duration, Timeout detect, bool carriesSockets) {
  PGSIM_ASSERT(ends_.first != ends_.second);
  if (!isCut() && cutAt_.exchange(Outage::ticksOf(Clock::now())) == 0) {
    job_.counter(counters::kCutLink, job_.counter(counters::kLinksCut)++) =
        int64_t{ends_.second} << 32 | ends_.first;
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

std::vector<Link> cutLinksAmong(Job& job, const std::set<int>& hosts) {
  std::vector<Link> links;
  for (int64_t index = 0; index < job.counter(counters::kLinksCut); ++index) {
    // It is zero for a moment, while its link is still whole.
    const int64_t ends = job.counter(counters::kCutLink, index);
    const int one = static_cast<int32_t>(ends), other = ends >> 32;
    if (ends != 0 && hosts.contains(one) && hosts.contains(other)) {
      links.emplace_back(job, one, other);
    }
  }
  return links;
}

}  // namespace pgsim
