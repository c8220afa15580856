#include "core/transport/network_watch.h"

#include <algorithm>
#include <utility>

namespace pgsim {

void NetworkWatch::findLinks(Job& job) {
  for (int peer = 0; peer < segment_.size(); ++peer) {
    hosts_.insert(hostOf(peer));
  }
  job_ = &job;
  linksCut_ = &job.counter(counters::kLinksCut);
}

std::vector<Link> NetworkWatch::cutLinks() const {
  return spansHosts() && *linksCut_ != 0 ? cutLinksAmong(*job_, hosts_) : std::vector<Link>{};
}

void NetworkWatch::post() {
  postedAt_ = stamp();
  hasLooked_ = false;
  unansweredSince_.clear();
}

bool NetworkWatch::needs(const Link& link, int peer) const {
  return peer == kAnyPeer || link.joins(hostOf(rank_), hostOf(peer));
}

bool NetworkWatch::gotThrough(int peer, TimePoint sentAt) const {
  return std::ranges::none_of(
      cutLinks(), [&](const Link& link) { return link.hasDropped(sentAt) && needs(link, peer); });
}

std::optional<CommFailure> NetworkWatch::failure(bool isRing,
                                                 const std::function<Need(int)>& needOf) {
  const bool isFirstLook = !std::exchange(hasLooked_, true);
  const int size = segment_.size();
  Need most = Need::Nothing;
  for (int peer = 0; peer < size; ++peer) {
    const Need need = needOf(peer);
    most = std::max(most, need);
    // A collective connects a rank only to its neighbours on the ring.
    const bool isConnected = !isRing || (peer + 1) % size == rank_ || (rank_ + 1) % size == peer;
    if (need == Need::Nothing || !isConnected || hostOf(peer) == hostOf(rank_)) {
      continue;
    }
    if (auto failure = isRing ? std::nullopt : failureOfLink(peer, need)) {
      return failure;
    }
    if (auto failure = failureOfPeer(peer, isFirstLook, needOf)) {
      return failure;
    }
  }
  return isRing ? failureOfLink(kAnyPeer, most) : std::nullopt;
}

std::optional<CommFailure> NetworkWatch::failureOfLink(int peer, Need need) const {
  for (const Link& link : cutLinks()) {
    const bool isLost = need == Need::Writes || (need == Need::Asked && link.hasDropped(postedAt_));
    if (isLost && link.endsAt(hostOf(rank_)) && needs(link, peer) &&
        link.hasFailedFor(postedAt_, rules_.retries)) {
      return CommFailure(CommError::LinkDown, link.describe());
    }
  }
  return std::nullopt;
}

std::optional<CommFailure> NetworkWatch::failureOfPeer(int peer, bool isFirstLook,
                                                       const std::function<Need(int)>& needOf) {
  const Need need = needOf(peer);
  const bool hasWritten = need == Need::Writes || (need == Need::Asked && isFirstLook);
  const bool wouldHearClose =
      rules_.network == Network::Tcp && !hasHostFallenSilent(*job_, hostOf(peer), madeAt_);
  // The need is asked again, as the peer may have sent its part just before it left.
  const bool hasGone = (hasWritten || wouldHearClose) && gotThrough(peer, Clock::now()) &&
                       segment_.state(peer).hasLeft() && needOf(peer) != Need::Nothing;
  const auto name = [&] {
    return "host" + std::to_string(hostOf(peer)) + " (rank " + std::to_string(peer) + ")";
  };
  if (hasGone && wouldHearClose) {
    return CommFailure(CommError::Closed, name());
  }
  if (hasGone) {
    unansweredSince_.try_emplace(peer, Clock::now());
  }
  const auto since = unansweredSince_.find(peer);
  if (since != unansweredSince_.end() && rules_.retries &&
      Clock::now() - since->second >= *rules_.retries) {
    return CommFailure(CommError::Unanswered, name());
  }
  return std::nullopt;
}

}  // namespace pgsim
