#include "core/transport/shared_event.h"

#include <pthread.h>

#include <thread>

#include "core/transport/comm_error.h"

namespace pgsim {
namespace {

// torch makes an event for each tensor that it shares, so a process keeps all of its in one file.
constexpr uint32_t kEventSlots = 1 << 16;

struct OwnEvents {
  const GroupId file = SharedFile::offer();

  std::mutex mutex;  // Guards the rest.
  uint32_t slotsEverUsed = 0;
  std::deque<uint32_t> freeSlots;
  // What this process has shown to others. Their own records may all come after it.
  VectorClock published;
};

OwnEvents& ownEvents() {
  static auto& events = *new OwnEvents;
  return events;
}

// A slot is used again as late as possible, as another process may still look at it.
SharedEvent::Name takeSlot() {
  OwnEvents& own = ownEvents();
  const std::lock_guard lock(own.mutex);
  if (own.slotsEverUsed < kEventSlots) {
    return {own.file, own.slotsEverUsed++};
  }
  if (own.freeSlots.empty()) {
    throw CommFailure(CommError::OutOfMemory, "too many events are shared");
  }
  const uint32_t slot = own.freeSlots.front();
  own.freeSlots.pop_front();
  return {own.file, slot};
}

template <class Slot>
std::shared_ptr<Slot> mapSlot(const SharedEvent::Name& name) {
  const auto file = SharedFile::map(name.file, kEventSlots * sizeof(Slot));
  return {file, reinterpret_cast<Slot*>(file->base()) + name.slot % kEventSlots};
}

}  // namespace

SharedEvent::SharedEvent() : SharedEvent(takeSlot()) { isOwn_ = true; }

SharedEvent::SharedEvent(const Name& name) : name_(name), slot_(mapSlot<Slot>(name)) {}

SharedEvent::~SharedEvent() {
  if (isOwn_) {
    const std::lock_guard lock(ownEvents().mutex);
    ownEvents().freeSlots.push_back(name_.slot);
  }
}

void SharedEvent::record(Stream& stream) {
  const std::scoped_lock lock(mutex_, ownEvents().mutex);
  number_ = ++slot_->recorded;
  stream.whenReached([slot = slot_, number = number_] {
    for (uint32_t seen = slot->reached;
         seen < number && !slot->reached.compare_exchange_weak(seen, number);) {
    }
    Clock::bumpAndWake(slot->bell);
  });
  mark_ = stream.mark();
  ownEvents().published.join(mark_.clock);
}

Mark SharedEvent::lastRecord() {
  const std::scoped_lock lock(mutex_, ownEvents().mutex);
  if (const uint32_t number = slot_->recorded; number != number_) {
    number_ = number;
    mark_ = {std::make_shared<Latch>(), ownEvents().published};
    if (slot_->reached < number) {
      std::thread([slot = slot_, number, latch = mark_.latch] {
        pthread_setname_np(pthread_self(), "pgsim_event");
        for (uint32_t rung = slot->bell; slot->reached < number; rung = slot->bell) {
          Clock::waitOnWord(slot->bell, rung);
        }
        latch->open();
      }).detach();
    }
  }
  if (mark_.latch && slot_->reached >= number_) {
    mark_.latch->open();
  }
  return mark_;
}

}  // namespace pgsim
