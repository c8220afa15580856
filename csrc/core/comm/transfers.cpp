#include "core/comm/transfers.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <utility>

#include "core/device/full_size.h"
#include "core/device/memory_map.h"
#include "core/numerics/corruption.h"
#include "core/record/invariant.h"

namespace pgsim {

namespace {

bool isSend(const Transfer& transfer) { return transfer.direction == Transfer::Direction::Send; }

// A message is bytes, whatever their type (p2pTaskAppend, in NCCL's enqueue.cc).
bool fits(const Lane& lane, size_t bytes) {
  const Lane::Entry& entry = lane.entries[lane.received % kLaneDepth];
  return entry.message == lane.messagesReceived && entry.messageBytes == bytes;
}

}  // namespace

bool movesNoValues(const Transfer& transfer) {
  return isFloating(transfer.type) && dropsFloats(transfer.count * widthOf(transfer.type));
}

TransferRunner::TransferRunner(Endpoint& endpoint, uint64_t first)
    : endpoint_(endpoint), reclaimed_(endpoint.size(), first) {
  // A new segment holds zeros already, and a lane costs no memory until it is touched.
  for (int peer = 0; first != 0 && peer < endpoint_.size(); ++peer) {
    Lane& out = endpoint_.segment().lane(endpoint_.rank(), peer);
    Lane& in = endpoint_.segment().lane(peer, endpoint_.rank());
    in.askedAt = TimePoint();
    out.sent = out.messagesSent = in.received = in.messagesReceived = first;
    endpoint_.wake(peer);
  }
}

Lane& TransferRunner::laneOf(const Transfer& transfer) const {
  return isSend(transfer) ? endpoint_.segment().lane(endpoint_.rank(), transfer.peer)
                          : endpoint_.segment().lane(transfer.peer, endpoint_.rank());
}

bool TransferRunner::run(std::span<const Transfer> transfers) {
  if (transfers.empty()) {
    return true;
  }
  endpoint_.network().post();
  std::map<std::pair<int, Transfer::Direction>, std::deque<Progress>> queues;
  for (const Transfer& transfer : transfers) {
    if (transfer.count != 0 || endpoint_.rules().countsEmptyMessages) {
      queues[{transfer.peer, transfer.direction}].push_back(
          {transfer, transfer.count * widthOf(transfer.type)});
      if (!isSend(transfer)) {
        laneOf(transfer).askedAt = endpoint_.network().postedAt();
      }
    }
  }
  const auto ready = [this](const auto& entry) { return canAdvance(entry.second.front()); };
  const auto needOfPeer = [&](int peer) {
    Need most = Need::Nothing;
    for (const auto direction : {Transfer::Direction::Send, Transfer::Direction::Receive}) {
      if (const auto found = queues.find({peer, direction});
          found != queues.end() && !ready(*found)) {
        most = std::max(most, needOf(found->second.front().transfer));
      }
    }
    return most;
  };

  while (!queues.empty()) {
    if (!endpoint_.await(
            Endpoint::kAnyPeer, /*isRing=*/false,
            [&] { return std::ranges::any_of(queues, ready); }, needOfPeer)) {
      return false;
    }
    for (auto& [route, queue] : queues) {
      while (!queue.empty() && canAdvance(queue.front())) {
        Progress& progress = queue.front();
        isSend(progress.transfer) ? send(progress) : receive(progress);
        if (progress.finished && queue.size() == 1 && !isSend(progress.transfer)) {
          laneOf(progress.transfer).askedAt = TimePoint();
        }
        if (progress.finished) {
          queue.pop_front();
        }
      }
    }
    std::erase_if(queues, [](const auto& entry) { return entry.second.empty(); });
  }
  return true;
}

Need TransferRunner::needOf(const Transfer& blocked) const {
  if (endpoint_.rules().network == Network::Tcp) {
    return isSend(blocked) ? Need::Writes : Need::Waits;
  }
  if (!isSend(blocked)) {
    return Need::Asked;
  }
  const TimePoint askedAt = laneOf(blocked).askedAt;
  return askedAt != TimePoint() && endpoint_.network().gotThrough(blocked.peer, askedAt)
             ? Need::Writes
             : Need::Waits;
}

bool TransferRunner::canAdvance(const Progress& progress) const {
  const Transfer& transfer = progress.transfer;
  const Lane& lane = laneOf(transfer);
  NetworkWatch& network = endpoint_.network();
  if (isSend(transfer)) {
    const uint64_t blocksInFlight = lane.sent - lane.received;
    if (progress.started && progress.movedBytes == progress.totalBytes) {
      return blocksInFlight == 0;
    }
    return network.gotThrough(transfer.peer, network.stamp()) && blocksInFlight < kLaneDepth &&
           (progress.started || lane.messagesSent < lane.messagesReceived + kMessagesInFlight);
  }
  if (!network.gotThrough(transfer.peer, network.postedAt())) {
    return false;
  }
  // Within a host an empty message has no flag to wait for (LLGenericOp, in NCCL's
  // device/prims_ll.h), but it still takes its turn.
  if (progress.totalBytes == 0) {
    return endpoint_.segment().state(transfer.peer).host == endpoint_.self().host ||
           lane.messagesSent > lane.messagesReceived;
  }
  return lane.sent > lane.received &&
         (endpoint_.rules().mismatchCorrupts || fits(lane, progress.totalBytes));
}

void TransferRunner::send(Progress& progress) {
  const Transfer& transfer = progress.transfer;
  Lane& lane = laneOf(transfer);
  if (!std::exchange(progress.started, true)) {
    ++lane.messagesSent;
  }
  if (progress.movedBytes == progress.totalBytes) {
    progress.finished = true;  // An empty send, or a large one that has now been received.
    return endpoint_.wake(transfer.peer);
  }
  // The entry that is about to be overwritten still names a block.
  reclaimBlocks(transfer.peer);
  const uint32_t block = takeBlock();
  const bool isHollow = movesNoValues(transfer);
  size_t bytes = progress.totalBytes - progress.movedBytes;
  if (!isHollow) {
    bytes = std::min(endpoint_.segment().blockBytes(), bytes);
    std::memcpy(endpoint_.segment().block(endpoint_.rank(), block),
                static_cast<const std::byte*>(transfer.data) + progress.movedBytes, bytes);
  }
  lane.entries[lane.sent % kLaneDepth] = {lane.messagesSent - 1, progress.totalBytes, block,
                                          isHollow};
  ++lane.sent;
  endpoint_.wake(transfer.peer);
  progress.movedBytes += bytes;
  progress.finished = progress.movedBytes == progress.totalBytes &&
                      progress.totalBytes <= endpoint_.rules().bufferedSendBytes;
}

void TransferRunner::receive(Progress& progress) {
  const Transfer& transfer = progress.transfer;
  Lane& lane = laneOf(transfer);
  progress.finished = progress.totalBytes == 0;
  if (!progress.finished) {
    const Lane::Entry entry = lane.entries[lane.received % kLaneDepth];
    const size_t bytes = entry.isHollow ? entry.messageBytes
                                        : std::min(endpoint_.segment().blockBytes(),
                                                   entry.messageBytes - progress.movedBytes);
    const std::shared_lock writing(pageWriters());
    if (entry.isHollow) {
      dropValues(transfer.data, progress.totalBytes);
    } else if (fits(lane, progress.totalBytes)) {
      std::memcpy(static_cast<std::byte*>(transfer.data) + progress.movedBytes,
                  endpoint_.segment().block(transfer.peer, entry.block), bytes);
    } else if (progress.movedBytes == 0) {
      fillWithGarbage(transfer.data, progress.totalBytes);
    }
    ++lane.received;
    progress.movedBytes += bytes;
    progress.finished = progress.movedBytes == entry.messageBytes;
  }
  lane.messagesReceived += progress.finished;
  endpoint_.wake(transfer.peer);
}

uint32_t TransferRunner::takeBlock() {
  for (int peer = 0; freeBlocks_.empty() && peer < endpoint_.size(); ++peer) {
    reclaimBlocks(peer);
  }
  if (freeBlocks_.empty()) {
    PGSIM_ASSERT(blocksEverUsed_ < endpoint_.segment().blocksPerRank());
    return blocksEverUsed_++;
  }
  const uint32_t block = freeBlocks_.back();
  freeBlocks_.pop_back();
  return block;
}

void TransferRunner::reclaimBlocks(int peer) {
  const Lane& lane = endpoint_.segment().lane(endpoint_.rank(), peer);
  for (uint64_t& next = reclaimed_[peer]; next < lane.received; ++next) {
    PGSIM_ASSERT(lane.entries[next % kLaneDepth].block < blocksEverUsed_);
    freeBlocks_.push_back(lane.entries[next % kLaneDepth].block);
  }
}

}  // namespace pgsim
