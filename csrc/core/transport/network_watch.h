// What one rank learns of a cut link, or of a peer on another host that has gone.
//
// On InfiniBand and RoCE only a write can fail. A receiver writes once, to ask for the data, and a
// sender writes only when it has been asked (ncclIbIrecv, ncclIbIsend and ncclIbTest, in NCCL's
// transport/net_ib/p2p.cc). So a rank that was already waiting hears nothing. On TCP the kernel of
// a host that is up also closes the sockets of a process that ends (socketProgress, in
// misc/socket.cc).
#pragma once

#include <functional>
#include <map>

#include "core/transport/comm_error.h"
#include "core/transport/segment.h"

namespace pgsim {

// Where an operation stands with one peer.
enum class Need {
  Nothing,
  Waits,   // With no write outstanding.
  Asked,   // With one write, made at the last post().
  Writes,  // With data to write, whenever the failure came.
};

class NetworkWatch {
 public:
  static constexpr int kAnyPeer = -1;

  NetworkWatch(const Segment& segment, int rank, const Rules& rules)
      : segment_(segment), rank_(rank), rules_(rules) {}

  // Call once every rank has joined.
  void findLinks(Job& job);
  bool spansHosts() const { return hosts_.size() > 1; }
  // The time, if it can matter.
  TimePoint stamp() const { return spansHosts() ? Clock::now() : TimePoint(); }

  // Starts one step of an operation.
  void post();
  TimePoint postedAt() const { return postedAt_; }
  // Whether something that was sent then has arrived. A collective needs every link among the
  // group's hosts, and so gives kAnyPeer.
  bool gotThrough(int peer, TimePoint sentAt) const;

  // Call as soon as a step has to wait, and then now and again.
  std::optional<CommFailure> failure(bool isRing, const std::function<Need(int)>& needOf);

 private:
  int hostOf(int peer) const { return segment_.state(peer).host; }
  bool needs(const Link& link, int peer) const;
  std::optional<CommFailure> failureOfLink(int peer, Need need) const;
  std::optional<CommFailure> failureOfPeer(int peer, bool isFirstLook,
                                           const std::function<Need(int)>& needOf);

  std::vector<Link> cutLinks() const;

  const Segment& segment_;
  const int rank_;
  const Rules& rules_;
  Job* job_ = nullptr;
  std::set<int> hosts_;
  const Counter* linksCut_ = nullptr;

  const TimePoint madeAt_ = Clock::now();
  TimePoint postedAt_;
  bool hasLooked_ = false;
  std::map<int, TimePoint> unansweredSince_;
};

}  // namespace pgsim
