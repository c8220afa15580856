#include "core/comm/communicator.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/record/invariant.h"

namespace pgsim {
namespace {

// Set-up sleeps on a word that all ranks share, so it looks for its own abort now and then.
constexpr auto kAbortCheckInterval = std::chrono::milliseconds(50);
constexpr int kNoColor = -1;
enum Purpose { kDerive = -1, kLinks = -2 };

struct Offer {
  const GroupId id;
  ~Offer() { SharedFile::withdraw(id); }
};

// Tells apart the exchanges of a communicator, some of which leave ranks out. Never zero.
uint64_t exchangeTag(const std::vector<int>& kind, uint64_t ordinal) {
  const std::string_view bytes(reinterpret_cast<const char*>(kind.data()),
                               kind.size() * sizeof(int));
  return (std::hash<std::string_view>{}(bytes) + ordinal) << 1 | 1;
}

}  // namespace

template <class Predicate>
void Communicator::awaitSetup(Predicate ready) {
  auto& bell = endpoint_->segment().header().setupBell;
  const TimePoint start = Clock::now();
  const uint64_t interruptions = device_.health().interruptions();
  for (uint32_t seen = bell; !ready(); seen = bell) {
    if (aborted_ || (parent_ != nullptr && parent_->aborted_)) {
      throw CommFailure(CommError::Internal, "the communicator was aborted during its set-up");
    }
    if (device_.health().interruptions() != interruptions) {
      throw CommFailure(CommError::Device, "the device stopped during the communicator's set-up");
    }
    if (limits_.setup && Clock::now() - start >= *limits_.setup) {
      throw CommFailure(CommError::SetupTimeout, "a peer did not come in time");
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
    PGSIM_ASSERT(!endpoint_);
    endpoint_.emplace(id, size, rank, site_.settings, batchesDropped_,
                      [this](const CommFailure& failure) { fail(failure); });
  }
  collectives_.emplace(*endpoint_);
  transfers_.emplace(*endpoint_);
  if (endpoint_->self().taken.exchange(1) != 0) {
    throw CommFailure(CommError::InvalidUsage,
                      "rank " + std::to_string(rank) + " has already joined this communicator");
  }

  const Offer offer{id};
  SharedHeader& header = endpoint_->segment().header();
  endpoint_->self().host = site_.host;
  endpoint_->self().device = device_.index();
  endpoint_->self().process = ProcessId::self();
  if (++header.joined == static_cast<uint32_t>(size)) {
    Clock::bumpAndWake(header.setupBell);
  }
  awaitSetup([&] { return header.joined == static_cast<uint32_t>(size); });
  refuseSharedDevices();
  endpoint_->findLinks(site_.job);
  awaitLinks();
}

void Communicator::awaitLinks() {
  awaitSetup([this, start = Clock::now()] {
    if (const auto failure = endpoint_->linkFailure(Endpoint::kAnyPeer, start)) {
      throw *failure;
    }
    return endpoint_->reaches(Endpoint::kAnyPeer);
  });
}

void Communicator::refuseSharedDevices() const {
  std::map<std::pair<int, int>, int> rankOnDevice;
  for (int peer = 0; peer < size(); ++peer) {
    const RankState& state = endpoint_->segment().state(peer);
    const auto [first, isNew] = rankOnDevice.emplace(std::pair{state.host, state.device}, peer);
    if (!isNew) {
      throw CommFailure(CommError::SharedDevice, "rank " + std::to_string(first->second) +
                                                     " and rank " + std::to_string(peer) +
                                                     " both on device " +
                                                     std::to_string(state.device));
    }
  }
}

std::vector<int> Communicator::everyone() const {
  std::vector<int> ranks(size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

void Communicator::split(int color, int key, Communicator* child) {
  derive(everyone(), child == nullptr ? kNoColor : color, key, child);
}

void Communicator::shrink(std::vector<int> excluded, Communicator& child) {
  std::vector<int> remaining = everyone();
  std::erase_if(remaining, [&](int peer) { return std::ranges::count(excluded, peer) != 0; });
  if (std::ranges::count(remaining, rank()) == 0) {
    throw CommFailure(CommError::InvalidArgument, "an excluded rank must not take part in shrink");
  }
  derive(remaining, /*color=*/0, /*key=*/0, &child);
}

// Goes round the streams, as the bootstrap network of a real library does, so that a stuck
// collective does not hold it up.
std::vector<Proposal> Communicator::exchange(const std::vector<int>& callers, int purpose,
                                             const Proposal& mine) {
  PGSIM_ASSERT(std::ranges::count(callers, rank()) == 1);
  const Segment& segment = endpoint_->segment();
  std::vector<int> kind = callers;
  kind.push_back(purpose);
  const uint64_t tag = exchangeTag(kind, ++exchangesByKind_[kind]);
  auto& slot = endpoint_->self().proposals[exchanges_++ % 2];
  slot.proposal = mine;
  slot.tag = tag;
  Clock::bumpAndWake(segment.header().setupBell);

  std::vector<Proposal> proposals;
  for (const int peer : callers) {
    const auto& theirs = segment.state(peer).proposals;
    awaitSetup([&] { return theirs[0].tag == tag || theirs[1].tag == tag; });
    proposals.push_back(theirs[theirs[0].tag == tag ? 0 : 1].proposal);
  }
  return proposals;
}

void Communicator::setUpLinks(const Signature& firstCollective) {
  for (const Proposal& theirs : exchange(everyone(), kLinks, {0, 0, {}, firstCollective})) {
    if (theirs.firstCollective != firstCollective) {
      const bool sameCount = theirs.firstCollective.count == firstCollective.count;
      throw CommFailure(CommError::LinkMismatch,
                        sameCount
                            ? "the operation, data type, reduction or root differs"
                            : "parameter count, local " + std::to_string(firstCollective.count) +
                                  ", remote " + std::to_string(theirs.firstCollective.count));
    }
  }
}

void Communicator::derive(const std::vector<int>& callers, int color, int key,
                          Communicator* child) {
  // Nobody knows yet who will be first in the new group, so everyone brings an id.
  const Offer offer{SharedFile::offer()};
  const auto proposals = exchange(callers, kDerive, {color, key, offer.id, {}});
  std::map<std::pair<int, int>, GroupId> members;  // In order of key, then of rank.
  for (size_t i = 0; i < callers.size(); ++i) {
    if (proposals[i].color == color) {
      members[{proposals[i].key, callers[i]}] = proposals[i].id;
    }
  }
  if (child != nullptr) {
    PGSIM_ASSERT(members.contains({key, rank()}));
    child->parent_ = this;
    child->join(members.begin()->second, static_cast<int>(members.size()),
                static_cast<int>(std::distance(members.begin(), members.find({key, rank()}))));
    child->parent_ = nullptr;
  }
}

// Ends when its task is destroyed, so also if a failed device drops it.
struct Communicator::Flight {
  const Batch batch;
  Counter& inFlight;
  Counter& activity;
  const std::shared_ptr<Latch> done = std::make_shared<Latch>();
  bool succeeded = false;

  ~Flight() {
    for (const TracedCall& part : batch.parts) {
      part.endPart(succeeded);
    }
    --inFlight;
    ++activity;
    done->open();
  }
};

void Communicator::launch(Stream& stream, Batch batch) {
  PGSIM_ASSERT(collectives_ && transfers_);
  ++inFlight_;
  ++activity_;
  std::shared_ptr<Flight> flight(new Flight{std::move(batch), inFlight_, activity_});
  {
    const std::lock_guard lock(mutex_);
    stream.waitFor(std::exchange(lastBatch_, flight->done));
  }
  // A batch that is cut short leaves the ranks out of step, so the later ones cannot run either.
  auto interrupt =
      device_.health().onInterruption([self = shared_from_this()] { self->dropBatches(); });
  stream.launch([this, interrupt = std::move(interrupt), flight = std::move(flight)] {
    endpoint_->limitWaitsTo(limits_.batch);
    flight->succeeded = execute(flight->batch);
    if (flight->succeeded) {
      ++progress_;
    } else if (aborted_) {
      for (const TracedCall& part : flight->batch.parts) {
        part.flag(CallRecord::kAborted);
      }
    } else if (!dropsBatches()) {
      const CommFailure timeout(CommError::BatchTimeout, limits_.describeTimeout());
      fail(timeout);
      device_.health().fail(DeviceError::CommTimeout, timeout.what());
    }
  });
}

bool Communicator::execute(const Batch& batch) {
  if (dropsBatches()) {
    return false;
  }
  for (const TracedCall& part : batch.parts) {
    part.start();
  }
  for (const CollectiveEffect& effect : batch.effects) {
    if (!effect.obstruct(
            site_.job, [&](const CommFailure& failure) { fail(failure); },
            [&](Timeout duration) { return endpoint_->hang(duration); })) {
      return false;
    }
  }
  batch.applyDamage(Corruption::In::Input);
  for (const TracedCall& part : batch.parts) {
    part.enter();
  }
  const bool finished =
      std::ranges::all_of(batch.collectives,
                          [&](const Collective& next) { return collectives_->run(next); }) &&
      transfers_->run(batch.transfers);
  if (finished) {
    batch.applyDamage(Corruption::In::Output);
  }
  return finished;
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
  close();
}

void Communicator::close() {
  const std::lock_guard lock(mutex_);
  if (endpoint_) {
    endpoint_->self().closed = true;
    Clock::bumpAndWake(endpoint_->segment().header().setupBell);
  }
}

void Communicator::awaitLocalPeers() {
  auto& bell = endpoint_->segment().header().setupBell;
  for (int peer = 0; peer < size(); ++peer) {
    const RankState& state = endpoint_->segment().state(peer);
    if (state.host == site_.host && state.process.pid != getpid()) {
      for (uint32_t seen = bell; !aborted_ && !state.hasLeft(); seen = bell) {
        Clock::waitOnWord(bell, seen, kAbortCheckInterval);
      }
    }
  }
}

void Communicator::dropBatches() {
  batchesDropped_.open();
  const std::lock_guard lock(mutex_);
  if (endpoint_) {
    endpoint_->interrupt();
  }
}

void Communicator::fail(const CommFailure& failure) {
  PGSIM_ASSERT(failure.code() != CommError::None);
  const std::lock_guard lock(mutex_);
  if (!failure_) {
    failure_ = failure;
    if (failure.code() == CommError::LinkDown) {
      site_.job.log(events::kLinkFailed, failure.what());
    } else if (failure.code() == CommError::Remote) {
      site_.job.log(events::kPeerLost, failure.what());
    }
  }
}

std::optional<CommFailure> Communicator::failure() {
  const std::lock_guard lock(mutex_);
  return failure_;
}

}  // namespace pgsim
