#include "core/comm/collectives.h"

#include <algorithm>
#include <cstring>

#include "core/device/full_size.h"
#include "core/device/memory_map.h"
#include "core/numerics/corruption.h"
#include "core/numerics/inspect.h"
#include "core/record/invariant.h"

namespace pgsim {
namespace {

enum class Who { Everyone, Root };

struct Pattern {
  Who writers;
  Who readers;
  bool sharePerPeer;  // The input holds one share for each rank.
  bool reduces;
};

constexpr Pattern patternOf(CollectiveKind kind) {
  switch (kind) {
    case CollectiveKind::AllReduce:
      return {Who::Everyone, Who::Everyone, false, true};
    case CollectiveKind::Reduce:
      return {Who::Everyone, Who::Root, false, true};
    case CollectiveKind::ReduceScatter:
      return {Who::Everyone, Who::Everyone, true, true};
    case CollectiveKind::Broadcast:
      return {Who::Root, Who::Everyone, false, false};
    case CollectiveKind::AllGather:
      return {Who::Everyone, Who::Everyone, false, false};
    case CollectiveKind::AllToAll:
      return {Who::Everyone, Who::Everyone, true, false};
    case CollectiveKind::Gather:
      return {Who::Everyone, Who::Root, false, false};
    case CollectiveKind::Scatter:
      return {Who::Root, Who::Everyone, true, false};
  }
  __builtin_unreachable();
}

// Below this a second round costs more than every rank reducing everything.
constexpr size_t kTwoRoundBytes = 16 << 10;

}  // namespace

Signature signatureOf(const Collective& collective, uint64_t sequence) {
  return {sequence,
          collective.count,
          collective.root,
          static_cast<uint8_t>(collective.kind),
          static_cast<uint8_t>(collective.type),
          static_cast<uint8_t>(collective.reduction.op)};
}

size_t inputCountOf(const Collective& collective, int rank, int size) {
  const Pattern pattern = patternOf(collective.kind);
  const bool writes = pattern.writers == Who::Everyone || rank == collective.root;
  return writes * collective.count * (pattern.sharePerPeer ? size : 1);
}

size_t outputCountOf(const Collective& collective, int rank, int size) {
  const Pattern pattern = patternOf(collective.kind);
  const bool reads = pattern.readers == Who::Everyone || rank == collective.root;
  return reads * collective.count * (pattern.reduces || pattern.writers == Who::Root ? 1 : size);
}

bool movesNoValues(const Collective& collective, int size) {
  const size_t most = std::max(inputCountOf(collective, collective.root, size),
                               outputCountOf(collective, collective.root, size));
  return isFloating(collective.type) && dropsFloats(most * widthOf(collective.type));
}

CollectiveRunner::CollectiveRunner(Endpoint& endpoint, uint64_t firstRound)
    : endpoint_(endpoint), roundsFinished_(firstRound) {
  signature_.sequence = firstRound;
  endpoint_.self().roundsFinished = firstRound;
  endpoint_.wakeAll();
}

// Ranks that disagree would need different numbers of rounds, so they find out in one of its own.
std::optional<bool> CollectiveRunner::allRanksAgree() {
  sawMismatch_ = false;
  const bool finished = round(0, [](std::byte*) {}, {{0, endpoint_.size()}}, [] {});
  return finished ? std::optional(!sawMismatch_) : std::nullopt;
}

bool CollectiveRunner::run(const Collective& collective) {
  if (collective.count == 0) {
    return true;
  }
  signature_ = signatureOf(collective, signature_.sequence + 1);

  const size_t width = widthOf(collective.type);
  // A copy moves bytes, whatever their type (collTaskAppend, in NCCL's enqueue.cc).
  if (collective.kind == CollectiveKind::Broadcast ||
      collective.kind == CollectiveKind::AllGather) {
    signature_.count *= width;
    signature_.type = 0;
  }
  if (endpoint_.rules().mismatchCorrupts) {
    if (const std::optional<bool> agree = allRanksAgree(); agree != true) {
      if (agree) {
        fillWithGarbage(collective.output,
                        outputCountOf(collective, endpoint_.rank(), endpoint_.size()) * width);
      }
      return agree.has_value();
    }
  }
  const size_t shares = patternOf(collective.kind).sharePerPeer ? endpoint_.size() : 1;
  const size_t perChunk = kSlotBytes / width / shares;
  if (movesNoValues(collective, endpoint_.size())) {
    // One round more than the ring holds keeps a rank from running ahead, as all of them would.
    return runWithoutValues(collective,
                            std::min((collective.count - 1) / perChunk, kSlotCount) + 1);
  }
  for (size_t first = 0; first < collective.count; first += perChunk) {
    const Chunk chunk{first, std::min(perChunk, collective.count - first)};
    const bool twoRounds = collective.kind == CollectiveKind::AllReduce && endpoint_.size() > 2 &&
                           chunk.count * width >= kTwoRoundBytes;
    if (collective.traced) {
      inspectInput(collective, chunk);
    }
    if (!(twoRounds ? allReduceChunkInTwoRounds(collective, chunk)
                    : moveChunk(collective, chunk))) {
      return false;
    }
    if (collective.traced) {
      inspectOutput(collective, chunk);
    }
  }
  return true;
}

bool CollectiveRunner::runWithoutValues(const Collective& collective, size_t rounds) {
  for (size_t done = 0; done < rounds; ++done) {
    if (!moveChunk(collective, {0, 0})) {
      return false;
    }
  }
  const std::shared_lock writing(pageWriters());
  const size_t count = outputCountOf(collective, endpoint_.rank(), endpoint_.size());
  dropValues(collective.output, count * widthOf(collective.type));
  return true;
}

void CollectiveRunner::inspectInput(const Collective& collective, Chunk chunk) const {
  const auto* input = static_cast<const std::byte*>(collective.input);
  const size_t end = inputCountOf(collective, endpoint_.rank(), endpoint_.size());
  for (size_t first = chunk.first; first < end; first += collective.count) {
    if (holdsNonFinite(input + first * widthOf(collective.type), chunk.count, collective.type)) {
      collective.traced.flag(CallRecord::kNonFiniteInput);
    }
  }
}

void CollectiveRunner::inspectOutput(const Collective& collective, Chunk chunk) const {
  const Pattern pattern = patternOf(collective.kind);
  if (pattern.readers != Who::Everyone || pattern.sharePerPeer) {
    return;  // The ranks' results are not meant to be the same.
  }
  const auto* output = static_cast<const std::byte*>(collective.output);
  const size_t width = widthOf(collective.type);
  const size_t end = outputCountOf(collective, endpoint_.rank(), endpoint_.size());
  for (size_t first = chunk.first; first < end; first += collective.count) {
    collective.traced.addFingerprint(fingerprintOf(output + first * width, chunk.count * width));
  }
}

CollectiveRunner::Waits CollectiveRunner::waitsOf(const Collective& collective) const {
  const Pattern pattern = patternOf(collective.kind);
  const int size = endpoint_.size();
  const int root = collective.root;
  const bool isRoot = endpoint_.rank() == root;
  Peers sources{0, size};
  if (pattern.readers == Who::Root && !isRoot) {
    sources = {0, 0};
  } else if (pattern.writers == Who::Root) {
    sources = {root, root + 1};
  }
  if (!endpoint_.rules().runsAhead) {
    return {sources,
            collective.kind == CollectiveKind::Scatter && !isRoot ? sources : Peers{0, size}};
  }
  // These two pass along the ring, from the root or from the rank after it (runRing, in NCCL's
  // device/broadcast.h and reduce.h).
  const int previous = (endpoint_.rank() + size - 1) % size;
  const bool isRelayed =
      collective.kind == CollectiveKind::Broadcast || collective.kind == CollectiveKind::Reduce;
  return {sources, sources,
          isRelayed && !isRoot && previous != root ? std::optional(previous) : std::nullopt};
}

bool CollectiveRunner::moveChunk(const Collective& collective, Chunk chunk) {
  const Pattern pattern = patternOf(collective.kind);
  const int size = endpoint_.size();
  const bool isRoot = endpoint_.rank() == collective.root;
  const size_t width = widthOf(collective.type);
  const size_t bytes = chunk.count * width;
  const size_t slotBytes = bytes * (pattern.sharePerPeer ? size : 1);
  PGSIM_ASSERT(slotBytes <= kSlotBytes);
  const auto offsetInShare = [&](size_t share) {
    return (share * collective.count + chunk.first) * width;
  };

  const Writer write = [&](std::byte* slot) {
    for (int share = 0; share < (pattern.sharePerPeer ? size : 1); ++share) {
      contribute(slot + share * bytes,
                 static_cast<const std::byte*>(collective.input) + offsetInShare(share),
                 chunk.count, collective.type, collective.reduction, size);
    }
  };
  const Reader read = [&] {
    auto* output = static_cast<std::byte*>(collective.output);
    advanceIncoming(pattern.sharePerPeer ? endpoint_.rank() * bytes : 0);
    if (pattern.reduces) {
      combine(output + offsetInShare(0), incoming_, chunk.count, collective.type,
              collective.reduction.op);
      return;
    }
    for (size_t share = 0; share < incoming_.size(); ++share) {
      std::memcpy(output + offsetInShare(share), incoming_[share], bytes);
    }
  };

  if (pattern.writers == Who::Everyone || isRoot) {
    return round(slotBytes, write, waitsOf(collective), read);
  }
  // An empty slot tells a peer that waits for this rank that it has come.
  const Writer announce = [](std::byte*) {};
  return round(slotBytes, endpoint_.rules().runsAhead ? nullptr : announce, waitsOf(collective),
               read);
}

// Each rank reduces one part and then shares it, so the work grows with ranks and not with pairs.
bool CollectiveRunner::allReduceChunkInTwoRounds(const Collective& collective, Chunk chunk) {
  const int size = endpoint_.size();
  const int rank = endpoint_.rank();
  const size_t width = widthOf(collective.type);
  const auto* input = static_cast<const std::byte*>(collective.input) + chunk.first * width;
  auto* output = static_cast<std::byte*>(collective.output) + chunk.first * width;
  const auto start = [&](int part) { return chunk.count * part / size * width; };
  const auto length = [&](int part) { return start(part + 1) - start(part); };
  const size_t longestPart = (chunk.count / size + 1) * width;

  return round(
             chunk.count * width,
             [&](std::byte* slot) {
               contribute(slot, input, chunk.count, collective.type, collective.reduction, size);
             },
             {{0, size}},
             [&] {
               advanceIncoming(start(rank));
               combine(output + start(rank), incoming_, length(rank) / width, collective.type,
                       collective.reduction.op);
             }) &&
         round(
             longestPart,
             [&](std::byte* slot) { std::memcpy(slot, output + start(rank), length(rank)); },
             {{0, size}},
             [&] {
               for (int part = 0; part < size; ++part) {
                 std::memcpy(output + start(part), incoming_[part], length(part));
               }
             });
}

bool CollectiveRunner::round(size_t bytes, const Writer& write, const Waits& waits,
                             const Reader& read) {
  const Segment& segment = endpoint_.segment();
  NetworkWatch& network = endpoint_.network();
  const uint64_t number = roundsFinished_ + 1;
  const size_t index = number % kSlotCount;

  const auto awaitPeer = [this](int peer, Need need, const auto& lacks) {
    return endpoint_.await(
        peer, /*isRing=*/true, [&] { return !lacks(peer); },
        [&](int other) { return lacks(other) ? need : Need::Nothing; });
  };

  const auto stillReads = [&](int peer) {
    return segment.state(peer).roundsFinished + kSlotCount < number;
  };
  for (int peer = 0; write && peer < segment.size(); ++peer) {
    if (!awaitPeer(peer, Need::Waits, stillReads)) {
      return false;
    }
  }

  network.post();
  const auto isHeldUpstream = [&](int peer) {
    return peer == waits.upstream && (segment.state(peer).roundsFinished < number ||
                                      !network.gotThrough(peer, network.postedAt()));
  };
  if (waits.upstream && !awaitPeer(*waits.upstream, Need::Asked, isHeldUpstream)) {
    return false;
  }
  if (write) {
    write(segment.slot(endpoint_.rank(), index, bytes));
    auto& slot = endpoint_.self().slots[index];
    slot.signature = signature_;
    slot.writtenAt = network.postedAt();
    slot.round = number;
    endpoint_.wakeAll();
  }

  // Data has arrived if both ends began the round before a link was cut.
  const auto isMissing = [&](int peer) {
    const auto& slot = segment.state(peer).slots[index];
    return waits.awaited.first <= peer && peer < waits.awaited.end &&
           (slot.round != number ||
            (network.spansHosts() &&
             !network.gotThrough(Endpoint::kAnyPeer,
                                 std::max(slot.writtenAt, network.postedAt()))));
  };
  for (int peer = waits.awaited.first; peer < waits.awaited.end; ++peer) {
    if (!awaitPeer(peer, Need::Asked, isMissing)) {
      return false;
    }
    if (segment.state(peer).slots[index].signature != signature_) {
      sawMismatch_ = true;
      if (!endpoint_.rules().mismatchCorrupts) {
        return endpoint_.hang();
      }
    }
  }
  incoming_.clear();
  for (int peer = waits.sources.first; peer < waits.sources.end; ++peer) {
    incoming_.push_back(segment.slot(peer, index, bytes));
  }
  if (!incoming_.empty()) {
    const std::shared_lock writing(pageWriters());
    read();
  }

  endpoint_.self().roundsFinished = roundsFinished_ = number;
  endpoint_.wakeAll();
  return true;
}

void CollectiveRunner::advanceIncoming(size_t bytes) {
  for (const std::byte*& source : incoming_) {
    source += bytes;
  }
}

}  // namespace pgsim
