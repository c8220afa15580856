#include "core/transport/endpoint.h"

#include <algorithm>

namespace pgsim {

void Endpoint::findLinks(Job& job) {
  std::set<int> hosts;
  for (int peer = 0; peer < size(); ++peer) {
    hosts.insert(segment_.state(peer).host);
  }
  links_ = linksAmong(job, hosts);
}

bool Endpoint::reaches(int peer) const {
  return std::ranges::none_of(links_,
                              [&](const Link& link) { return link.isCut() && needs(link, peer); });
}

std::optional<CommFailure> Endpoint::linkFailure(int peer, TimePoint start) const {
  for (const Link& link : links_) {
    if (link.endsAt(self().host) && needs(link, peer) && link.hasFailedFor(start)) {
      return CommFailure(CommError::LinkDown, link.describe());
    }
  }
  return std::nullopt;
}

// Only a connection over the network closes when its other end goes.
std::optional<CommFailure> Endpoint::networkFailure(bool isRing,
                                                    const std::function<bool(int)>& lacks,
                                                    TimePoint start) const {
  if (isRing && !reaches(kAnyPeer)) {
    return linkFailure(kAnyPeer, start);
  }
  for (int peer = 0; peer < size(); ++peer) {
    const RankState& state = segment_.state(peer);
    if (state.host == self().host || !lacks(peer)) {
      continue;
    }
    if (!reaches(peer)) {
      if (const auto failure = linkFailure(peer, start)) {
        return failure;
      }
      // Asked again, as it may have sent its part just before it left.
    } else if (state.hasLeft() && lacks(peer)) {
      return CommFailure(CommError::Remote,
                         "socketProgress: Connection closed by remote peer host" +
                             std::to_string(state.host) + " (rank " + std::to_string(peer) + ")");
    }
  }
  return std::nullopt;
}

}  // namespace pgsim
