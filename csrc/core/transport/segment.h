// The layout of a communicator's shared memory. All of it starts as zeros, and only the pages that
// are used cost memory. Each field has one writer, and an atomic publishes the plain data before
// it.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>

#include "core/base/process_id.h"
#include "core/transport/network.h"
#include "core/transport/rules.h"
#include "core/transport/shared_file.h"

namespace pgsim {

// Collectives move in rounds, through a ring of slots on each rank. A connection of NCCL has
// as many steps (NCCL_STEPS, in its include/device.h), and a small message takes one.
constexpr size_t kSlotCount = 8;
constexpr size_t kMessagesInFlight = 8;
constexpr size_t kSlotBytes = 256 << 10;
// A short round has slots that lie close together. Each rank reads every peer's, and would
// otherwise need a page table for each peer.
constexpr size_t kShortSlotBytes = 16 << 10;

// Sends move in blocks, which a rank takes from one pool for all its peers.
constexpr size_t kMinBlockBytes = 64 << 10;
constexpr size_t kLaneDepth = 32;

// What ranks must agree on for data to flow between them.
struct Signature {
  uint64_t sequence;
  uint64_t count;
  int32_t root;
  uint8_t kind;
  uint8_t type;
  uint8_t reduceOp;

  bool operator==(const Signature&) const = default;
};

// What a rank tells its peers outside the streams: to derive a communicator, or to connect.
struct Proposal {
  int color;
  int key;
  GroupId id;
  Signature firstCall;
};

struct alignas(64) SharedHeader {
  std::atomic<uint32_t> joined;
  std::atomic<uint32_t> setupBell;
};

struct alignas(64) RankState {
  static constexpr int32_t kAwake = 0;
  static constexpr int32_t kAnyPeer = -1;

  std::atomic<uint32_t> bell;
  std::atomic<int32_t> asleepOn;  // kAwake, kAnyPeer, or one more than a peer's rank.
  std::atomic<uint32_t> taken;
  int32_t host;
  int32_t device;
  ProcessId process;
  std::atomic<bool> isLeaving;
  std::atomic<bool> closed;
  std::atomic<TimePoint> closedAt;

  bool hasLeft() const { return closed || !process.isAlive(); }

  alignas(64) std::atomic<uint64_t> roundsFinished;
  struct {
    std::atomic<uint64_t> round;  // Counted from 1.
    Signature signature;
    TimePoint writtenAt;
  } slots[kSlotCount];

  // Two, because a rank can be one exchange ahead of the slowest reader.
  struct {
    std::atomic<uint64_t> tag;
    Proposal proposal;
  } proposals[2];
};

// The blocks in flight from one rank to another.
struct Lane {
  struct Entry {
    uint64_t message;  // Its place among the pair's messages, empty ones included.
    uint64_t messageBytes;
    uint32_t block;
    bool isHollow;  // It stands for a whole message whose values were dropped.
  };
  struct End {
    std::atomic<bool> hasCome;  // To connect.
    Signature first;
  };

  End sender;
  End receiver;
  std::atomic<uint64_t> messagesSent;
  std::atomic<uint64_t> messagesReceived;
  std::atomic<TimePoint> askedAt;  // Set while a receiver on another host waits.
  std::atomic<uint64_t> sent;
  std::atomic<uint64_t> received;
  Entry entries[kLaneDepth];
};

class Segment {
 public:
  Segment(const GroupId& id, int size, const Rules& rules)
      : size_(size),
        // A lane holds two buffered sends.
        blockBytes_(std::max(kMinBlockBytes, rules.bufferedSendBytes / (kLaneDepth / 2))),
        lanesAt_(sizeof(SharedHeader) + size_ * sizeof(RankState)),
        slotsAt_((lanesAt_ + size_ * size_ * sizeof(Lane) + kSlotBytes) / kSlotBytes * kSlotBytes),
        shortSlotsAt_(slotsAt_ + size_ * kSlotCount * kSlotBytes),
        blocksAt_(shortSlotsAt_ + size_ * kSlotCount * kShortSlotBytes),
        file_(SharedFile::map(id, blocksAt_, size_ * blocksPerRank() * blockBytes_)) {}

  int size() const { return static_cast<int>(size_); }
  size_t blockBytes() const { return blockBytes_; }
  size_t blocksPerRank() const { return size_ * kLaneDepth; }

  SharedHeader& header() const { return *at<SharedHeader>(0); }
  RankState& state(int rank) const { return at<RankState>(sizeof(SharedHeader))[rank]; }
  Lane& lane(int from, int to) const { return at<Lane>(lanesAt_)[from * size_ + to]; }
  std::byte* slot(int rank, size_t index, size_t bytes) const {
    const size_t place = rank * kSlotCount + index;
    return at<std::byte>(bytes <= kShortSlotBytes ? shortSlotsAt_ + place * kShortSlotBytes
                                                  : slotsAt_ + place * kSlotBytes);
  }
  // All the pools would take addresses with the square of the ranks. A rank uses its pool from the
  // start, so that is mapped as needed, in parts that double in size.
  std::byte* block(int rank, size_t index) const {
    const size_t first = index < kLaneDepth ? 0 : std::bit_floor(index);
    const size_t count = std::min(std::max(first, kLaneDepth), blocksPerRank() - first);
    const size_t offset = blocksAt_ + (rank * blocksPerRank() + first) * blockBytes_;
    return file_->window(offset, count * blockBytes_) + (index - first) * blockBytes_;
  }

 private:
  template <class T>
  T* at(size_t offset) const {
    return reinterpret_cast<T*>(file_->base() + offset);
  }

  const size_t size_;
  const size_t blockBytes_;
  const size_t lanesAt_;
  const size_t slotsAt_;
  const size_t shortSlotsAt_;
  const size_t blocksAt_;
  const std::shared_ptr<SharedFile> file_;
};

}  // namespace pgsim
