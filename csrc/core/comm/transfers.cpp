#include "core/comm/transfers.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>

#include "core/numerics/corruption.h"
#include "core/record/invariant.h"

namespace pgsim {

namespace {

bool fits(const Lane::Entry& entry, const Transfer& receive) {
  return entry.messageBytes == receive.count * widthOf(receive.type) &&
         entry.type == static_cast<uint8_t>(receive.type);
}

}  // namespace

bool TransferRunner::run(std::span<const Transfer> transfers) {
  std::map<std::pair<int, Transfer::Direction>, std::deque<Progress>> queues;
  for (const Transfer& transfer : transfers) {
    if (transfer.count != 0) {
      queues[{transfer.peer, transfer.direction}].push_back(
          {transfer, transfer.count * widthOf(transfer.type)});
    }
  }
  const auto ready = [this](const auto& entry) { return canAdvance(entry.second.front()); };
  const auto lacks = [&](int peer) {
    return std::ranges::any_of(
        queues, [&](const auto& entry) { return entry.first.first == peer && !ready(entry); });
  };

  while (!queues.empty()) {
    if (!endpoint_.await(
            Endpoint::kAnyPeer, /*isRing=*/false,
            [&] { return std::ranges::any_of(queues, ready); }, lacks)) {
      return false;
    }
    for (auto& [route, queue] : queues) {
      while (!queue.empty() && canAdvance(queue.front())) {
        route.second == Transfer::Direction::Send ? send(queue.front()) : receive(queue.front());
        if (queue.front().finished) {
          queue.pop_front();
        }
      }
    }
    std::erase_if(queues, [](const auto& entry) { return entry.second.empty(); });
  }
  return true;
}

bool TransferRunner::canAdvance(const Progress& progress) const {
  const Transfer& transfer = progress.transfer;
  if (!endpoint_.reaches(transfer.peer)) {
    return false;
  }
  if (transfer.direction == Transfer::Direction::Send) {
    const Lane& lane = endpoint_.segment().lane(endpoint_.rank(), transfer.peer);
    const uint64_t inFlight = lane.sent - lane.received;
    return progress.movedBytes < progress.totalBytes ? inFlight < kLaneDepth : inFlight == 0;
  }
  const Lane& lane = endpoint_.segment().lane(transfer.peer, endpoint_.rank());
  if (lane.sent == lane.received) {
    return false;
  }
  return endpoint_.settings().mismatchCorrupts ||
         fits(lane.entries[lane.received % kLaneDepth], transfer);
}

void TransferRunner::send(Progress& progress) {
  const Transfer& transfer = progress.transfer;
  if (progress.movedBytes == progress.totalBytes) {
    progress.finished = true;  // A large send, which has now been received.
    return;
  }
  Lane& lane = endpoint_.segment().lane(endpoint_.rank(), transfer.peer);
  // The entry that is about to be overwritten still names a block.
  reclaimBlocks(transfer.peer);
  const uint32_t block = takeBlock();
  const size_t bytes =
      std::min(endpoint_.segment().blockBytes(), progress.totalBytes - progress.movedBytes);
  std::memcpy(endpoint_.segment().block(endpoint_.rank(), block),
              static_cast<const std::byte*>(transfer.data) + progress.movedBytes, bytes);
  lane.entries[lane.sent % kLaneDepth] = {progress.totalBytes, block,
                                          static_cast<uint8_t>(transfer.type)};
  ++lane.sent;
  endpoint_.wake(transfer.peer);
  progress.movedBytes += bytes;
  progress.finished = progress.movedBytes == progress.totalBytes &&
                      progress.totalBytes <= endpoint_.settings().bufferedSendBytes;
}

void TransferRunner::receive(Progress& progress) {
  const Transfer& transfer = progress.transfer;
  Lane& lane = endpoint_.segment().lane(transfer.peer, endpoint_.rank());
  const Lane::Entry entry = lane.entries[lane.received % kLaneDepth];
  const size_t bytes =
      std::min(endpoint_.segment().blockBytes(), entry.messageBytes - progress.movedBytes);
  if (fits(entry, transfer)) {
    std::memcpy(static_cast<std::byte*>(transfer.data) + progress.movedBytes,
                endpoint_.segment().block(transfer.peer, entry.block), bytes);
  } else if (progress.movedBytes == 0) {
    fillWithGarbage(transfer.data, progress.totalBytes);
  }
  ++lane.received;
  endpoint_.wake(transfer.peer);
  progress.movedBytes += bytes;
  progress.finished = progress.movedBytes == entry.messageBytes;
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
