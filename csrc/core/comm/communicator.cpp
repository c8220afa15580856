#include "core/comm/communicator.h"

#include <algorithm>
#include <utility>

#include "core/record/invariant.h"

namespace pgsim {
namespace {

constexpr int kNoColor = -1;
// More than the rounds or messages of any run, so that counts after a resumption match none before.
constexpr uint64_t kCountsPerResumption = uint64_t{1} << 40;

struct Offer {
  const GroupId id;
  ~Offer() { SharedFile::withdraw(id); }
};

}  // namespace

void Communicator::join(const GroupId& id, int size, int rank) {
  if (size < 1 || size > kMaxSize || rank < 0 || rank >= size) {
    throw CommFailure(CommError::InvalidArgument,
                      "Invalid rank requested : " + std::to_string(rank) + "/" +
                          std::to_string(size) + " (pgsim allows " + std::to_string(kMaxSize) +
                          " ranks)");
  }
  try {
    openSegment(id, size, rank);
    const Offer offer{id};
    bootstrap_->join(site_.job, site_.host, device_.index());
  } catch (const CommFailure& failure) {
    // Whoever made the id is gone, or gives up without a word to the ranks (bootstrapRoot, in
    // NCCL's bootstrap.cc). Only a limit ends the wait for it.
    const bool isRefused = failure.code() == CommError::Refused;
    if (!isRefused && failure.code() != CommError::BadMembers) {
      throw;
    }
    if (isRefused) {
      Job::instance().log(events::kIdRefused, id.pid);
    }
    const bool hearsRefusal = isRefused && rules_.refusalTime;
    if (!hearsRefusal) {
      std::fprintf(stderr, "pgsim: this rank cannot join its communicator: %s\n", failure.what());
    }
    batchesDropped_.wait(hearsRefusal ? rules_.refusalTime : rules_.joinLimit);
    throw hearsRefusal || aborted_ ? failure : CommFailure(CommError::JoinTimeout, failure.what());
  }
}

void Communicator::openSegment(const GroupId& id, int size, int rank) {
  const std::lock_guard lock(mutex_);
  PGSIM_ASSERT(!endpoint_);
  endpoint_.emplace(id, size, rank, rules_, batchesDropped_,
                    [this](const CommFailure& failure) { fail(failure); });
  bootstrap_.emplace(*endpoint_, device_.health(),
                     [this] { return aborted_ || (parent_ != nullptr && parent_->aborted_); });
  collectives_.emplace(*endpoint_, 0);
  transfers_.emplace(*endpoint_, 0);
}

void Communicator::split(int color, int key, Communicator* child) {
  derive(bootstrap_->everyone(), child == nullptr ? kNoColor : color, key, child);
}

void Communicator::shrink(std::vector<int> excluded, Communicator& child) {
  std::vector<int> remaining = bootstrap_->everyone();
  std::erase_if(remaining, [&](int peer) { return std::ranges::count(excluded, peer) != 0; });
  if (std::ranges::count(remaining, rank()) == 0) {
    throw CommFailure(CommError::InvalidArgument, "an excluded rank must not take part in shrink");
  }
  derive(remaining, /*color=*/0, /*key=*/0, &child);
}

void Communicator::require(const Connection& connection, Batch& batch) const {
  if (!bootstrap_->isConnected(connection)) {
    batch.connections.push_back(connection);
  }
}

void Communicator::connect(Batch& batch) {
  std::set<std::pair<Connection::With, int>> seen;
  std::vector<Connection> fresh;
  size_t bytes = 0;
  for (const Connection& connection : std::exchange(batch.connections, {})) {
    if (seen.emplace(connection.with, connection.index).second) {
      fresh.push_back(connection);
      bytes += connection.deviceBytes;
    }
  }
  holdDeviceMemory(bytes);
  for (const TracedCall& part : batch.parts) {
    part.flag(CallRecord::kConnecting);
  }
  try {
    bootstrap_->connect(fresh);
  } catch (const CommFailure& failure) {
    // The job may hear of it only at a later call, so the record must say that this one gave up.
    if (failure.code() == CommError::ConnectTimeout || failure.code() == CommError::Refused) {
      for (const TracedCall& part : batch.parts) {
        part.endPart(/*succeeded=*/false);
      }
    }
    throw;
  }
  for (const TracedCall& part : batch.parts) {
    part.unflag(CallRecord::kConnecting);
  }
}

void Communicator::holdDeviceMemory(size_t realBytes) {
  if (realBytes != 0 && !deviceMemory_.emplace_back(device_.holdOverhead(realBytes))) {
    throw CommFailure(CommError::OutOfMemory, "the device has no room for the library's buffers");
  }
}

void Communicator::derive(const std::vector<int>& callers, int color, int key,
                          Communicator* child) {
  // Nobody knows yet who will be first in the new group, so everyone brings an id.
  const Offer offer{SharedFile::offer()};
  const auto proposals = bootstrap_->exchangeToDerive(callers, {color, key, offer.id, {}});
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
  PGSIM_ASSERT(collectives_ && transfers_ && batch.connections.empty());
  for (const TracedCall& part : batch.parts) {
    part.addPart();
  }
  if (batch.launched) {
    batch.launched->open();
  }
  ++inFlight_;
  ++activity_;
  std::shared_ptr<Flight> flight(new Flight{std::move(batch), inFlight_, activity_});
  {
    const std::lock_guard lock(order_->mutex);
    stream.waitFor(order_->lastBatch);
    RaceChecker& checker = RaceChecker::instance();
    for (const Batch::Use& use : flight->batch.uses) {
      checker.launch(stream.timeline(), use.origin, use.accesses);
    }
    order_->lastBatch = {flight->done, checker.mark(stream.timeline())};
  }
  // A batch that is cut short leaves the ranks out of step, so the later ones cannot run either.
  auto interrupt =
      device_.health().onInterruption([self = shared_from_this()] { self->dropBatches(); });
  stream.launch([this, interrupt = std::move(interrupt), flight = std::move(flight)] {
    endpoint_->limitWaitsTo(rules_.batchLimit);
    flight->succeeded = execute(flight->batch);
    if (flight->succeeded) {
      ++progress_;
    } else if (aborted_) {
      for (const TracedCall& part : flight->batch.parts) {
        part.flag(CallRecord::kAborted);
      }
    } else if (!dropsBatches()) {
      const CommFailure timeout(CommError::BatchTimeout, rules_.describeTimeout());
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

Mark Communicator::lastBatch() {
  const std::lock_guard lock(order_->mutex);
  if (!order_->lastBatch.latch) {
    order_->lastBatch.latch = std::make_shared<Latch>();
    order_->lastBatch.latch->open();
  }
  return order_->lastBatch;
}

void Communicator::abort() {
  aborted_ = true;
  dropBatches();
  close();
}

void Communicator::close() {
  const std::lock_guard lock(mutex_);
  if (bootstrap_) {
    bootstrap_->close();
  }
}

void Communicator::resume() {
  dropBatches();
  lastBatch().latch->wait();
  const uint64_t first = ++resumptions_ * kCountsPerResumption;
  collectives_.emplace(*endpoint_, first);
  transfers_.emplace(*endpoint_, first);
  batchesDropped_.reset();
  const std::lock_guard lock(mutex_);
  failure_.reset();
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
    record(failure);
  }
}

void Communicator::record(const CommFailure& failure) const {
  switch (failure.code()) {
    case CommError::LinkDown:
      return site_.job.log(events::kLinkFailed, failure.what());
    case CommError::Remote:
    case CommError::Unanswered:
    case CommError::Closed:
    case CommError::Refused:
      return site_.job.log(events::kPeerLost, failure.what());
    default:
      return;
  }
}

std::optional<CommFailure> Communicator::failure() {
  const std::lock_guard lock(mutex_);
  return failure_;
}

}  // namespace pgsim
