#pragma once

#include <functional>

#include "core/base/latch.h"
#include "core/transport/comm_error.h"
#include "core/transport/segment.h"

namespace pgsim {

// One rank's place in a segment: how it sleeps until a peer moves, how it wakes peers, and what it
// learns of those on other hosts. Ranks outnumber cores, so nothing spins. One thread at a time may
// wait.
class Endpoint {
 public:
  static constexpr int kAnyPeer = -1;
  using OnFailure = std::function<void(const CommFailure&)>;

  Endpoint(const GroupId& id, int size, int rank, const Settings& settings, Latch& aborted,
           OnFailure onFailure)
      : settings_(settings),
        segment_(id, size, settings),
        rank_(rank),
        aborted_(aborted),
        onFailure_(std::move(onFailure)) {}

  const Settings& settings() const { return settings_; }
  const Segment& segment() const { return segment_; }
  int rank() const { return rank_; }
  int size() const { return segment_.size(); }
  RankState& self() const { return segment_.state(rank_); }

  // Call once every rank has joined.
  void findLinks(Job& job);
  // A collective's ring needs every link among the group's hosts, and a transfer only its own.
  bool reaches(int peer) const;
  // Set if this rank is at the end of a link that has failed for a wait since `start`.
  std::optional<CommFailure> linkFailure(int peer, TimePoint start) const;

  // From now on, waits also end after this long in all.
  void limitWaitsTo(Timeout limit) {
    deadline_ = limit ? std::optional(Clock::now() + *limit) : std::nullopt;
  }

  // Sleeps until `ready`, which only `peer` can make true. False if aborted or out of time first.
  // `lacks` tells for any rank whether the operation still needs something of it, and `isRing`
  // whether it needs every link.
  template <class Ready, class Lacks>
  bool await(int peer, bool isRing, Ready ready, Lacks lacks) {
    const auto canGoOn = [&] { return ready() && (!isRing || reaches(kAnyPeer)); };
    std::optional<TimePoint> start;
    TimePoint lastLook;
    while (!aborted_.isOpen()) {
      if (canGoOn()) {
        return true;
      }
      Timeout left = timeLeft();
      if (left == Duration::zero()) {
        return false;
      }
      if (!links_.empty()) {
        const TimePoint now = Clock::now();
        if (!start) {
          start = lastLook = now;
        } else if (now - lastLook >= kNetworkPollInterval) {
          lastLook = now;
          if (const auto failure = networkFailure(isRing, lacks, *start)) {
            onFailure_(*failure);
            return hang();
          }
        }
        left = std::min(left.value_or(kNetworkPollInterval), kNetworkPollInterval);
      }
      const uint32_t seen = self().bell;
      self().asleepOn = peer == kAnyPeer ? RankState::kAnyPeer : peer + 1;
      if (!aborted_.isOpen() && !canGoOn()) {
        Clock::waitOnWord(self().bell, seen, left);
      }
      self().asleepOn = RankState::kAwake;
    }
    return false;
  }

  void wake(int peer) const {
    RankState& state = segment_.state(peer);
    const int32_t asleepOn = state.asleepOn;
    if (asleepOn == RankState::kAnyPeer || asleepOn == rank_ + 1) {
      Clock::bumpAndWake(state.bell);
    }
  }

  void wakeAll() const {
    for (int peer = 0; peer < size(); ++peer) {
      wake(peer);
    }
  }

  // Call after opening the abort latch.
  void interrupt() const { Clock::bumpAndWake(self().bell); }

  // Does nothing for `duration`. False if aborted or out of time first.
  bool hang(Timeout duration = {}) {
    const Timeout left = timeLeft();
    const bool inTime = !left || (duration && *duration <= *left);
    return !aborted_.wait(inTime ? duration : left) && inTime;
  }

 private:
  // Neither a death nor a link that heals rings a bell.
  static constexpr Duration kNetworkPollInterval = std::chrono::milliseconds(100);

  std::optional<CommFailure> networkFailure(bool isRing, const std::function<bool(int)>& lacks,
                                            TimePoint start) const;
  bool needs(const Link& link, int peer) const {
    return peer == kAnyPeer || link.joins(self().host, segment_.state(peer).host);
  }

  Timeout timeLeft() const {
    return deadline_ ? Timeout(std::max(*deadline_ - Clock::now(), Duration::zero()))
                     : std::nullopt;
  }

  std::optional<TimePoint> deadline_;
  const Settings settings_;
  const Segment segment_;
  const int rank_;
  Latch& aborted_;
  const OnFailure onFailure_;
  std::vector<Link> links_;  // Among the group's hosts.
};

}  // namespace pgsim
