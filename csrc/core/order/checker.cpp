#include "core/order/checker.h"

#include <pthread.h>

#include <ranges>

namespace pgsim {
namespace {

constexpr size_t kFreesKept = 1 << 14;

thread_local int unseenDepth = 0;
// The block that this thread has just given back, if it has asked about no event since.
thread_local uintptr_t justFreed = 0;

}  // namespace

RaceChecker::Unseen::Unseen() { ++unseenDepth; }
RaceChecker::Unseen::~Unseen() { --unseenDepth; }

RaceChecker& RaceChecker::instance() {
  static RaceChecker& checker = *[] {
    pthread_atfork(nullptr, nullptr, [] {
      if (instance().now_ != 0) {
        instance().program_ = nullptr;
      }
    });
    return new RaceChecker;
  }();
  return checker;
}

bool RaceChecker::isOn() const { return isStarted() && unseenDepth == 0; }

Origin RaceChecker::originHere(const char* op, Origin::Kind kind) {
  return {op, isOn() ? program_.load()->captureStack() : 0, kind};
}

RaceChecker::Lane& RaceChecker::laneOf(Timeline& stream) {
  if (!stream.id_) {
    stream.id_ = lanes_.size();
    lanes_.emplace_back();
  }
  return lanes_[*stream.id_];
}

void RaceChecker::launch(Timeline& stream, const Origin& origin, std::span<const Access> accesses) {
  if (!isOn()) {
    return;
  }
  const std::lock_guard lock(mutex_);
  Lane& lane = laneOf(stream);
  lane.hasCollectives |= origin.kind != Origin::Kind::Operator;
  stream.clock_.raise(*stream.id_, ++now_);
  for (const Access& access : accesses) {
    if (!access.footprint.bounds().empty()) {
      check(access, {origin, access.mode, lane.name}, stream.clock_);
      lane.of(access.memory).add({access.footprint, now_, origin, access.mode});
    }
  }
  judgeSuspects();
}

void RaceChecker::accessFromHost(const char* op, const Access& access) {
  if (isOn()) {
    const Origin origin = originHere(op);
    const std::lock_guard lock(mutex_);
    check(access, {origin, access.mode, {}, /*isOnHost=*/true}, {});
  }
}

// Of each stream only the latest conflict is reported, as a wait for it is a wait for the others.
void RaceChecker::check(const Access& access, const Race::Side& side, const VectorClock& ordered) {
  const ByteRange bounds = access.footprint.bounds();
  if (access.memory == Access::Memory::Pinned) {
    forgetFreedPinned(bounds);
  }
  TimelineId id = 0;
  for (auto lane = lanes_.begin(); lane != lanes_.end(); ++lane, ++id) {
    const AccessHistory& history = lane->of(access.memory);
    if (!history.hasAnyAfter(ordered[id])) {
      continue;
    }
    for (const PastAccess& past : history.after(ordered[id]) | std::views::reverse) {
      if (!past.footprint.bounds().meets(bounds) || (past.mode | access.mode) == Access::kRead) {
        continue;
      }
      const Footprint::Overlap overlap = past.footprint.overlap(access.footprint);
      if (overlap == Footprint::Overlap::No) {
        continue;
      }
      const Race race{{past.origin, past.mode, lane->name}, side, reuseBetween(past, id, bounds)};
      if (overlap == Footprint::Overlap::Yes) {
        program_.load()->report(race);
        break;
      }
      suspects_.push_back({past.footprint, access.footprint, race});
    }
  }
}

void RaceChecker::judgeSuspects() {
  std::erase_if(suspects_, [this](const Suspect& suspect) {
    const Footprint::Overlap overlap = suspect.first.overlap(suspect.second);
    if (overlap == Footprint::Overlap::Yes) {
      program_.load()->report(suspect.race);
    }
    return overlap != Footprint::Overlap::NotYetKnown;
  });
}

Race::Reuse RaceChecker::reuseBetween(const PastAccess& first, TimelineId id,
                                      ByteRange second) const {
  for (auto free = std::ranges::lower_bound(frees_, first.tick, {}, &Free::after);
       free != frees_.end(); ++free) {
    if (free->block.meets(first.footprint.bounds()) && free->block.meets(second)) {
      return free->owner == id ? Race::Reuse::AfterOwnStream : Race::Reuse::AfterOtherStream;
    }
  }
  return Race::Reuse::None;
}

VectorClock RaceChecker::mark(const Timeline& stream) {
  if (!isStarted()) {
    return {};
  }
  const std::lock_guard lock(mutex_);
  return stream.clock_;
}

void RaceChecker::wait(Timeline& stream, const VectorClock& mark) {
  if (isStarted()) {
    const std::lock_guard lock(mutex_);
    stream.clock_.join(mark);
  }
}

void RaceChecker::reach(const VectorClock& mark) {
  if (isOn()) {
    const std::lock_guard lock(mutex_);
    learn(mark);
  }
}

void RaceChecker::observe(const VectorClock& mark) {
  justFreed = 0;
  if (isStarted()) {
    const bool isProgram = isOn() && program_.load()->isPolling();
    const std::lock_guard lock(mutex_);
    isProgram ? learn(mark) : observed_.join(mark);
  }
}

// Whatever the host does or launches from now on comes after these, so they can race no more.
void RaceChecker::learn(const VectorClock& mark) {
  judgeSuspects();
  observed_.join(mark);
  for (TimelineId id = 0; id < lanes_.size(); ++id) {
    if (mark[id] > reached_[id]) {
      reached_.raise(id, mark[id]);
      for (AccessHistory& history : lanes_[id].histories) {
        history.forgetUpTo(mark[id]);
      }
    }
  }
  if (!pinned_.empty() && !holdsPinned(ByteRange::everywhere())) {
    pinned_.clear();
  }
}

void RaceChecker::startFreeing(ByteRange block) { justFreed = block.begin; }

// A poll makes a block's next use safe only if the block was held back for that poll: by the
// allocator after record_stream, or by the process group until its watchdog saw the work end.
void RaceChecker::finishFreeing(ByteRange block, const Timeline& owner) {
  if (!isStarted()) {
    return;
  }
  const std::lock_guard lock(mutex_);
  if (block.begin != justFreed || wasHeldByCollective(block, owner.id_)) {
    for (TimelineId id = 0; id < lanes_.size(); ++id) {
      if (observed_[id] > reached_[id]) {
        lanes_[id].of(Access::Memory::Device).forgetUpTo(observed_[id], block);
      }
    }
  }
  frees_.push_back({block, now_, owner.id_});
  if (frees_.size() > kFreesKept) {
    frees_.pop_front();
  }
}

bool RaceChecker::wasHeldByCollective(ByteRange block, std::optional<TimelineId> owner) {
  for (TimelineId id = 0; id < lanes_.size(); ++id) {
    if (id == owner || !lanes_[id].hasCollectives) {
      continue;
    }
    for (const PastAccess& past : lanes_[id].of(Access::Memory::Device).after(0)) {
      if (past.tick > observed_[id]) {
        break;
      }
      if (past.origin.kind != Origin::Kind::Operator && past.footprint.bounds().meets(block)) {
        return true;
      }
    }
  }
  return false;
}

void RaceChecker::ownPinned(ByteRange block, std::function<bool()> isFreed) {
  const std::lock_guard lock(mutex_);
  pinned_[block.end] = {block, std::move(isFreed)};
}

void RaceChecker::forgetFreedPinned(ByteRange range) {
  auto block = pinned_.upper_bound(range.begin);
  while (block != pinned_.end() && block->second.bytes.meets(range)) {
    if (!block->second.isFreed()) {
      ++block;
      continue;
    }
    for (TimelineId id = 0; id < lanes_.size(); ++id) {
      lanes_[id].of(Access::Memory::Pinned).forgetUpTo(observed_[id], block->second.bytes);
    }
    block = pinned_.erase(block);
  }
}

bool RaceChecker::isCopying(ByteRange range) {
  if (!isOn()) {
    return false;
  }
  const std::lock_guard lock(mutex_);
  return holdsPinned(range);
}

bool RaceChecker::holdsPinned(ByteRange range) {
  return std::ranges::any_of(lanes_, [&](Lane& lane) {
    return std::ranges::any_of(lane.of(Access::Memory::Pinned).after(0), [&](const auto& past) {
      return past.footprint.bounds().meets(range);
    });
  });
}

size_t RaceChecker::size() {
  const std::lock_guard lock(mutex_);
  size_t total = 0;
  for (const Lane& lane : lanes_) {
    for (const AccessHistory& history : lane.histories) {
      total += history.after(0).size();
    }
  }
  return total;
}

}  // namespace pgsim
