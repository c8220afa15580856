// Finds races from the order that the program asked for, whatever order the simulation ran it in.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "core/order/history.h"
#include "core/order/program.h"

namespace pgsim {

// A stream, as the checker sees it. The checker's lock guards it.
class Timeline {
  friend class RaceChecker;

  VectorClock clock_;
  std::optional<TimelineId> id_;  // Given on first use, as most of torch's streams have none.
  std::atomic<bool> isNamed_{false};
};

// Until it is started, every call does nothing. All threads count as one host, because it cannot
// see how they wait for each other.
class RaceChecker {
 public:
  // Never destroyed. A child that is forked once there are launches checks nothing.
  static RaceChecker& instance();

  void start(Program& program) { program_ = &program; }
  // Whether this thread's calls count.
  bool isOn() const;

  Origin originHere(const char* op, Origin::Kind kind = Origin::Kind::Operator);

  void launch(Timeline& stream, const Origin& origin, std::span<const Access> accesses);
  // The host's own access, which is over when its call returns.
  void accessFromHost(const char* op, const Access& access);

  // What has finished once `stream` gets to its present end.
  VectorClock mark(const Timeline& stream);
  // The stream's later launches come after `mark`.
  void wait(Timeline& stream, const VectorClock& mark);
  // The host has waited for `mark`.
  void reach(const VectorClock& mark);
  // A query has said that `mark` has been reached.
  void observe(const VectorClock& mark);

  // The caching allocator has been given this block back. It may hold it for a time.
  void startFreeing(ByteRange block);
  // It may now hand it out again, for work on `owner`.
  void finishFreeing(ByteRange block, const Timeline& owner);
  // The allocator of pinned memory hands a block out again only once it has seen its copies end.
  // `isFreed` says whether the tensor that has it now is gone. It is called with the checker
  // locked.
  void ownPinned(ByteRange block, std::function<bool()> isFreed);

  // Whether a copy of some pinned memory in `range` may still be under way.
  bool isCopying(ByteRange range);

  // For reports. `name` is called only if the stream has none yet.
  template <class Name>
  void nameOnce(Timeline& stream, Name name) {
    if (!stream.isNamed_.load(std::memory_order_relaxed) && isOn() &&
        !stream.isNamed_.exchange(true)) {
      const std::lock_guard lock(mutex_);
      laneOf(stream).name = name();
    }
  }

  // The accesses that it holds.
  size_t size();

  // While one lives, its thread's accesses and the host's waits are pgsim's own, and so do not
  // count.
  class Unseen {
   public:
    Unseen();
    ~Unseen();
    Unseen(const Unseen&) = delete;
    Unseen& operator=(const Unseen&) = delete;
  };

 private:
  struct Lane {
    std::array<AccessHistory, 2> histories;  // By Access::Memory.
    std::string name;
    bool hasCollectives = false;

    AccessHistory& of(Access::Memory memory) { return histories[static_cast<size_t>(memory)]; }
  };

  struct Free {
    ByteRange block;
    Tick after;
    std::optional<TimelineId> owner;
  };

  struct PinnedBlock {
    ByteRange bytes;
    std::function<bool()> isFreed;
  };

  // It is a race if the two overlap.
  struct Suspect {
    Footprint first;
    Footprint second;
    Race race;
  };

  bool isStarted() const { return program_.load(std::memory_order_relaxed) != nullptr; }
  Lane& laneOf(Timeline& stream);
  void check(const Access& access, const Race::Side& side, const VectorClock& ordered);
  Race::Reuse reuseBetween(const PastAccess& first, TimelineId id, ByteRange second) const;
  void learn(const VectorClock& mark);
  bool wasHeldByCollective(ByteRange block, std::optional<TimelineId> owner);
  void forgetFreedPinned(ByteRange range);
  bool holdsPinned(ByteRange range);
  void judgeSuspects();

  std::atomic<Program*> program_{nullptr};

  std::mutex mutex_;  // Guards the rest, and every Timeline.
  Tick now_ = 0;
  std::deque<Lane> lanes_;  // By TimelineId.
  VectorClock reached_;     // What the job's own code knows to have finished.
  VectorClock observed_;    // The same with what the allocators and the watchdogs know.
  std::deque<Free> frees_;  // The latest. They only choose a report's words.
  std::map<uintptr_t, PinnedBlock> pinned_;  // By their ends.
  std::vector<Suspect> suspects_;
};

}  // namespace pgsim
