#include "core/device/device.h"

#include <unistd.h>

#include <algorithm>

#include "core/record/job.h"

namespace pgsim {

namespace {

// Both are assumed. The first is about what torch's context takes on an H100.
constexpr size_t kContextBytes = 512 << 20;
constexpr double kSmallestRealDeviceBytes = 40.0 * (1 << 30);

}  // namespace

Device::Device(int index, size_t capacityBytes, MemoryMap& memoryMap)
    : index_(index), memory_(index, capacityBytes), memoryMap_(memoryMap) {}

bool Device::charge(size_t bytes) {
  if (!memory_.charge(bytes)) {
    return false;
  }
  raiseTo(Job::instance().counter(counters::kPeakBytes, getpid(), index_),
          allocatedBytes_ += bytes);
  return true;
}

void Device::refund(size_t bytes) {
  allocatedBytes_ -= bytes;
  memory_.refund(bytes);
}

std::shared_ptr<void> Device::holdOverhead(size_t realBytes) {
  const auto bytes =
      static_cast<size_t>(realBytes * std::min(capacityBytes() / kSmallestRealDeviceBytes, 1.0));
  if (!memory_.charge(bytes)) {
    return nullptr;
  }
  return {this, [this, bytes](void*) { memory_.refund(bytes); }};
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
  std::erase_if(endsOfDestroyedStreams_, [](const Mark& end) { return end.isReached(); });
  for (auto owned = streams_.begin(); owned != streams_.end(); ++owned) {
    if (owned->stream.get() == &stream) {
      endsOfDestroyedStreams_.push_back(owned->stream->mark());
      clockOfDestroyedStreams_.join(endsOfDestroyedStreams_.back().clock);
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
      stream.waitFor(owned.stream->mark());
    } else if (owned.blocking && &stream == owned.stream.get()) {
      stream.waitFor(defaultStream_.mark());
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

bool Device::makeContext() {
  if (!inUse_) {
    const std::lock_guard lock(mutex_);
    if (!context_ && (context_ = holdOverhead(kContextBytes))) {
      inUse_ = true;
      ++Job::instance().counter(counters::kContexts);
    }
  }
  return inUse_;
}

std::vector<Mark> Device::markAllStreams() {
  std::vector<Mark> ends;
  Mark last = defaultStream_.mark();
  {
    const std::lock_guard lock(mutex_);
    ends = endsOfDestroyedStreams_;
    last.clock.join(clockOfDestroyedStreams_);
    for (const OwnedStream& owned : streams_) {
      last.clock.join(RaceChecker::instance().mark(owned.stream->timeline()));
      if (!owned.stream->idle()) {
        ends.push_back(owned.stream->mark());
      }
    }
  }
  ends.push_back(std::move(last));
  return ends;
}

void Device::synchronize() {
  for (const Mark& end : markAllStreams()) {
    end.latch->wait();
    RaceChecker::instance().reach(end.clock);
  }
}

}  // namespace pgsim
