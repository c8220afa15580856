#pragma once

#include "core/latch.h"
#include "core/segment.h"

namespace pgsim {

// One rank's place in a segment: how it sleeps until a peer moves, and how it wakes peers.
// Ranks outnumber cores, so nothing spins. One thread at a time may wait.
class Endpoint {
 public:
  static constexpr int kAnyPeer = -1;

  Endpoint(const GroupId& id, int size, int rank, Latch& aborted)
      : segment_(id, size), rank_(rank), aborted_(aborted) {}

  const Segment& segment() const { return segment_; }
  int rank() const { return rank_; }
  int size() const { return segment_.size(); }
  RankState& self() const { return segment_.state(rank_); }

  // From now on, waits also end after this long in all.
  void limitWaitsTo(Timeout limit) {
    deadline_ = limit ? std::optional(Clock::now() + *limit) : std::nullopt;
  }

  // Sleeps until `ready`, which only `peer` can make true. False if aborted or out of time first.
  template <class Predicate>
  bool await(int peer, Predicate ready) {
    while (!aborted_.isOpen()) {
      if (ready()) {
        return true;
      }
      const Timeout left = timeLeft();
      if (left == Duration::zero()) {
        return false;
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
  Timeout timeLeft() const {
    return deadline_ ? Timeout(std::max(*deadline_ - Clock::now(), Duration::zero()))
                     : std::nullopt;
  }

  std::optional<TimePoint> deadline_;
  const Segment segment_;
  const int rank_;
  Latch& aborted_;
};

}  // namespace pgsim
