#pragma once

#include <functional>

#include "core/base/latch.h"
#include "core/transport/network_watch.h"

namespace pgsim {

// One rank's place in a segment: how it sleeps until a peer moves, and how it wakes peers. Ranks
// outnumber cores, so nothing spins. One thread at a time may wait.
class Endpoint {
 public:
  static constexpr int kAnyPeer = NetworkWatch::kAnyPeer;
  using OnFailure = std::function<void(const CommFailure&)>;

  Endpoint(const GroupId& id, int size, int rank, const Rules& rules, Latch& aborted,
           OnFailure onFailure)
      : rules_(rules),
        segment_(id, size, rules),
        rank_(rank),
        aborted_(aborted),
        onFailure_(std::move(onFailure)) {}

  const Rules& rules() const { return rules_; }
  const Segment& segment() const { return segment_; }
  int rank() const { return rank_; }
  int size() const { return segment_.size(); }
  RankState& self() const { return segment_.state(rank_); }
  NetworkWatch& network() { return network_; }

  // From now on, waits also end after this long in all.
  void limitWaitsTo(Timeout limit) {
    deadline_ = limit ? std::optional(Clock::now() + *limit) : std::nullopt;
  }

  // Sleeps until `ready`, which only `peer` can make true. False if aborted or out of time first.
  // `needOf` tells for any rank what the operation still needs of it, and `isRing` whether it needs
  // every link.
  template <class Ready, class NeedOf>
  bool await(int peer, bool isRing, Ready ready, NeedOf needOf) {
    std::optional<TimePoint> lastLook;
    while (!aborted_.isOpen()) {
      if (ready()) {
        return true;
      }
      Timeout left = timeLeft();
      if (left == Duration::zero()) {
        return false;
      }
      if (network_.spansHosts()) {
        if (!lastLook || Clock::now() - *lastLook >= kNetworkPollInterval) {
          lastLook = Clock::now();
          if (const auto failure = network_.failure(isRing, needOf)) {
            onFailure_(*failure);
            return hang();
          }
        }
        left = std::min(left.value_or(kNetworkPollInterval), kNetworkPollInterval);
      }
      const uint32_t seen = self().bell;
      self().asleepOn = peer == kAnyPeer ? RankState::kAnyPeer : peer + 1;
      if (!aborted_.isOpen() && !ready()) {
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

  Timeout timeLeft() const {
    return deadline_ ? Timeout(std::max(*deadline_ - Clock::now(), Duration::zero()))
                     : std::nullopt;
  }

  std::optional<TimePoint> deadline_;
  const Rules rules_;
  const Segment segment_;
  const int rank_;
  Latch& aborted_;
  const OnFailure onFailure_;
  NetworkWatch network_{segment_, rank_, rules_};
};

}  // namespace pgsim
