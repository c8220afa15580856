#include "core/communicator.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace pgsim {
namespace {

// Set-up sleeps on a word that all ranks share, so it looks for its own abort now and then.
constexpr auto kAbortCheckInterval = std::chrono::milliseconds(50);
constexpr int kNoColor = -1;

struct Offer {
  const GroupId id;
  ~Offer() { SharedFile::withdraw(id); }
};

// Tells apart the exchanges of a communicator, some of which leave ranks out. Never zero.
uint64_t exchangeTag(const std::vector<int>& callers, uint64_t ordinal) {
  const std::string_view bytes(reinterpret_cast<const char*>(callers.data()),
                               callers.size() * sizeof(int));
  return (std::hash<std::string_view>{}(bytes) + ordinal) << 1 | 1;
}

}  // namespace

template <class Predicate>
void Communicator::awaitSetup(Predicate ready) {
  auto& bell = endpoint_->segment().header().setupBell;
  for (uint32_t seen = bell; !ready(); seen = bell) {
    if (aborted_ || (parent_ != nullptr && parent_->aborted_)) {
      throw CommFailure(CommError::Internal, "the communicator was aborted during its set-up");
    }
    Clock::waitOnWord(bell, seen, kAbortCheckInterval);
  }
}

void Communicator::join(const GroupId& id, int size, int rank) {
  if (size < 1 || size > kMaxSize || rank < 0 || rank >= size) {
    throw CommFailure(CommError::InvalidArgument,
                      "Invalid rank requested : " + std::to_string(rank) + "/" +
                          std::to_string(size) + " (pgsim allows " + std::to_string(kMaxSize) +
                          " ranks)");
  }
  {
    const std::lock_guard lock(mutex_);
    endpoint_.emplace(id, size, rank, batchesDropped_);
  }
  collectives_.emplace(*endpoint_);
  transfers_.emplace(*endpoint_);
  if (endpoint_->self().taken.exchange(1) != 0) {
    throw CommFailure(CommError::InvalidUsage,
                      "rank " + std::to_string(rank) + " has already joined this communicator");
  }

  const Offer offer{id};
  SharedHeader& header = endpoint_->segment().header();
  endpoint_->self().device = device_.index();
  if (++header.joined == static_cast<uint32_t>(size)) {
    Clock::bumpAndWake(header.setupBell);
  }
  awaitSetup([&] { return header.joined == static_cast<uint32_t>(size); });
  refuseSharedDevices();
}

void Communicator::refuseSharedDevices() const {
  std::map<int, int> rankOnDevice;
  for (int peer = 0; peer < size(); ++peer) {
    const auto [first, isNew] = rankOnDevice.emplace(endpoint_->segment().state(peer).device, peer);
    if (!isNew) {
      throw CommFailure(CommError::InvalidUsage,
                        "Duplicate GPU detected : rank " + std::to_string(first->second) +
                            " and rank " + std::to_string(peer) + " both on CUDA device " +
                            std::to_string(first->first) +
                            ". Multiple Ranks are using the same GPU/Partition.");
    }
  }
}

void Communicator::split(int color, int key, Communicator* child) {
  std::vector<int> everyone(size());
  std::iota(everyone.begin(), everyone.end(), 0);
  derive(everyone, child == nullptr ? kNoColor : color, key, child);
}

void Communicator::shrink(std::vector<int> excluded, Communicator& child) {
  std::vector<int> remaining;
  for (int peer = 0; peer < size(); ++peer) {
    if (std::ranges::count(excluded, peer) == 0) {
      remaining.push_back(peer);
    }
  }
  if (std::ranges::count(remaining, rank()) == 0) {
    throw CommFailure(CommError::InvalidArgument, "an excluded rank must not take part in shrink");
  }
  derive(remaining, /*color=*/0, /*key=*/0, &child);
}

// Goes round the streams, as the bootstrap network of a real library does, so that a stuck
// collective does not hold it up.
void Communicator::derive(const std::vector<int>& callers, int color, int key,
                          Communicator* child) {
  const Segment& segment = endpoint_->segment();
  const uint64_t tag = exchangeTag(callers, ++derivationsAmong_[callers]);
  // Nobody knows yet who will be first in the new group, so everyone brings an id.
  const Offer offer{SharedFile::offer()};
  auto& mine = endpoint_->self().proposals[derivations_++ % 2];
  mine.proposal = {color, key, offer.id};
  mine.tag = tag;
  Clock::bumpAndWake(segment.header().setupBell);

  std::map<std::pair<int, int>, GroupId> members;  // In order of key, then of rank.
  for (const int peer : callers) {
    const auto& theirs = segment.state(peer).proposals;
    awaitSetup([&] { return theirs[0].tag == tag || theirs[1].tag == tag; });
    const Proposal& proposal = theirs[theirs[0].tag == tag ? 0 : 1].proposal;
    if (proposal.color == color) {
      members[{proposal.key, peer}] = proposal.id;
    }
  }
  if (child != nullptr) {
    child->parent_ = this;
    child->join(members.begin()->second, static_cast<int>(members.size()),
                static_cast<int>(std::distance(members.begin(), members.find({key, rank()}))));
    child->parent_ = nullptr;
  }
}

void Communicator::launch(Stream& stream, Batch batch) {
  // Opens when the task is destroyed, so also if a failed device drops it.
  const auto done = std::make_shared<Latch>();
  std::shared_ptr<void> opener(nullptr, [done](void*) { done->open(); });
  {
    const std::lock_guard lock(mutex_);
    stream.waitFor(std::exchange(lastBatch_, done));
  }
  stream.launch([self = shared_from_this(), batch = std::move(batch), opener = std::move(opener)] {
    self->execute(batch);
  });
}

void Communicator::execute(const Batch& batch) {
  for (const CollectiveEffect& effect : batch.effects) {
    if (effect.error != CommError::None) {
      fail(CommFailure(effect.error, effect.message));
    }
    if (batchesDropped_.wait(effect.holdFor)) {
      return;
    }
  }
  for (const Collective& collective : batch.collectives) {
    if (!collectives_->run(collective)) {
      return;
    }
  }
  transfers_->run(batch.transfers);
}

std::shared_ptr<Latch> Communicator::lastBatch() {
  const std::lock_guard lock(mutex_);
  if (!lastBatch_) {
    lastBatch_ = std::make_shared<Latch>();
    lastBatch_->open();
  }
  return lastBatch_;
}

void Communicator::abort() {
  aborted_ = true;
  dropBatches();
}

void Communicator::dropBatches() {
  batchesDropped_.open();
  const std::lock_guard lock(mutex_);
  if (endpoint_) {
    endpoint_->interrupt();
  }
}

void Communicator::fail(const CommFailure& failure) {
  const std::lock_guard lock(mutex_);
  if (!failure_) {
    failure_ = failure;
  }
}

std::optional<CommFailure> Communicator::failure() {
  const std::lock_guard lock(mutex_);
  return failure_;
}

}  // namespace pgsim
