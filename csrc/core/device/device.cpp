#include "core/device/device.h"

#include <unistd.h>

#include <algorithm>

#include "core/record/invariant.h"
#include "core/record/job.h"

namespace pgsim {

Device::Device(int index, size_t capacityBytes, MemoryMap& memoryMap)
    : index_(index), capacityBytes_(capacityBytes), memoryMap_(memoryMap) {}

bool Device::charge(size_t bytes) {
  size_t used = usedBytes_;
  do {
    if (bytes > capacityBytes_ - used) {
      return false;
    }
  } while (!usedBytes_.compare_exchange_weak(used, used + bytes));
  raiseTo(Job::instance().counter(counters::kPeakBytes, getpid(), index_), used + bytes);
  return true;
}

void Device::refund(size_t bytes) {
  const size_t used = usedBytes_.fetch_sub(bytes);
  PGSIM_ASSERT(bytes <= used);
}

void* Device::allocate(size_t bytes) {
  if (!charge(bytes)) {
    return nullptr;
  }
  std::byte* base = mapPages(bytes);
  if (base == nullptr) {
    refund(bytes);
    Job::instance().log(events::kHostMemoryFailed, bytes);
    return nullptr;
  }
  memoryMap_.insert({base, bytes, MemoryRange::Kind::Device, index_});
  return base;
}

bool Device::free(void* base) {
  synchronize();
  const auto range = memoryMap_.take(base, MemoryRange::Kind::Device);
  if (!range) {
    return false;
  }
  unmapPages(base, range->bytes);
  refund(range->bytes);
  return true;
}

Stream& Device::createStream(int priority, bool blocking) {
  const std::lock_guard lock(mutex_);
  if (blocking) {
    hasBlockingStreams_ = true;
  }
  streams_.push_back({std::make_unique<Stream>(health_, priority), blocking});
  return *streams_.back().stream;
}

void Device::destroyStream(const Stream& stream) {
  const std::lock_guard lock(mutex_);
  std::erase_if(endsOfDestroyedStreams_, [](const auto& end) { return end->isOpen(); });
  for (auto owned = streams_.begin(); owned != streams_.end(); ++owned) {
    if (owned->stream.get() == &stream) {
      endsOfDestroyedStreams_.push_back(owned->stream->record());
      streams_.erase(owned);
      return;
    }
  }
}

void Device::orderWithDefaultStream(Stream& stream) {
  if (!hasBlockingStreams_) {
    return;
  }
  const std::lock_guard lock(mutex_);
  for (const OwnedStream& owned : streams_) {
    if (owned.blocking && &stream == &defaultStream_) {
      stream.waitFor(owned.stream->record());
    } else if (owned.blocking && &stream == owned.stream.get()) {
      stream.waitFor(defaultStream_.record());
    }
  }
}

void Device::damage(DeviceError error, std::span<std::byte> range) {
  {
    const std::lock_guard lock(mutex_);
    damaged_.push_back(range);
  }
  health_->fail(error);
  // Not under a kernel that is still running. All ones is a NaN in every floating-point type.
  synchronize();
  std::ranges::fill(range, std::byte{0xff});
}

std::vector<std::span<std::byte>> Device::damagedRanges() {
  const std::lock_guard lock(mutex_);
  return damaged_;
}

void Device::repair() {
  const std::lock_guard lock(mutex_);
  damaged_.clear();
}

bool Device::markInUse() {
  if (inUse_ || inUse_.exchange(true)) {
    return false;
  }
  ++Job::instance().counter(counters::kContexts);
  return true;
}

std::vector<std::shared_ptr<Latch>> Device::recordAllStreams() {
  std::vector<std::shared_ptr<Latch>> ends;
  {
    const std::lock_guard lock(mutex_);
    ends = endsOfDestroyedStreams_;
    for (const OwnedStream& owned : streams_) {
      if (!owned.stream->idle()) {
        ends.push_back(owned.stream->record());
      }
    }
  }
  ends.push_back(defaultStream_.record());
  return ends;
}

void Device::synchronize() {
  for (const auto& end : recordAllStreams()) {
    end->wait();
  }
}

}  // namespace pgsim
