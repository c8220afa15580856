#pragma once

#include <span>
#include <vector>

#include "core/device/device_memory.h"
#include "core/device/memory_map.h"
#include "core/device/stream.h"

namespace pgsim {

// One accelerator as one process sees it: finite memory, streams and a sticky error.
class Device {
 public:
  Device(int index, size_t capacityBytes, MemoryMap& memoryMap);

  // Its place on the host, whatever the process has been told to see.
  int index() const { return index_; }
  DeviceHealth& health() const { return *health_; }

  size_t capacityBytes() const { return memory_.capacityBytes(); }
  DeviceMemory& memory() { return memory_; }
  // What this process's allocations hold.
  size_t allocatedBytes() const { return allocatedBytes_; }
  // Null if the device is full.
  void* allocate(size_t bytes);
  // Waits for the device first. Fails if `base` is not a live allocation.
  bool free(void* base);
  // Accounts for memory that the caller maps by itself.
  bool charge(size_t bytes);
  void refund(size_t bytes);
  // Holds the memory that a library's own buffers would take, until the result is dropped. Null if
  // the device is full. A device smaller than real ones gives up the same share, and not as much.
  std::shared_ptr<void> holdOverhead(size_t realBytes);

  Stream& defaultStream() { return defaultStream_; }
  // A `blocking` stream and the default stream wait for each other.
  Stream& createStream(int priority, bool blocking);
  void destroyStream(const Stream& stream);
  // Call before giving `stream` work, to apply that rule.
  void orderWithDefaultStream(Stream& stream);
  // They are all reached when all the work launched so far has finished. The last has the
  // clock of them all.
  std::vector<Mark> markAllStreams();
  void synchronize();

  // A memory error: fails the device and destroys the values, and lists the range until it is
  // repaired. The values stay lost.
  void damage(DeviceError error, std::span<std::byte> range);
  std::vector<std::span<std::byte>> damagedRanges();
  void repair();

  // Makes this process's context on it, if it has none. Fails if the device has no room for one.
  bool makeContext();
  bool inUse() const { return inUse_; }

 private:
  struct OwnedStream {
    std::unique_ptr<Stream> stream;
    bool blocking;
  };

  const int index_;
  DeviceMemory memory_;
  MemoryMap& memoryMap_;
  const std::shared_ptr<DeviceHealth> health_ = std::make_shared<DeviceHealth>();
  std::atomic<size_t> allocatedBytes_{0};
  std::atomic<bool> inUse_{false};
  Stream defaultStream_{health_};
  std::atomic<bool> hasBlockingStreams_{false};

  std::mutex mutex_;  // Guards the five below.
  std::shared_ptr<void> context_;
  std::vector<std::span<std::byte>> damaged_;
  std::vector<OwnedStream> streams_;
  std::vector<Mark> endsOfDestroyedStreams_;  // Until they are reached.
  VectorClock clockOfDestroyedStreams_;
};

}  // namespace pgsim
