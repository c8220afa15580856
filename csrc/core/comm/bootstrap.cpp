#include "core/comm/bootstrap.h"

#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/record/invariant.h"

namespace pgsim {
namespace {

// Set-up sleeps on a word that all ranks share, so it looks for its own abort now and then.
constexpr auto kAbortCheckInterval = std::chrono::milliseconds(50);

// An abort closes its listening socket last (commFree, in NCCL's init.cc). The time is assumed.
constexpr auto kAbortTime = std::chrono::seconds(1);

// Tells apart the exchanges of a communicator, some of which leave ranks out. Never zero.
uint64_t exchangeTag(const std::vector<int>& kind, uint64_t ordinal) {
  const std::string_view bytes(reinterpret_cast<const char*>(kind.data()),
                               kind.size() * sizeof(int));
  return (std::hash<std::string_view>{}(bytes) + ordinal) << 1 | 1;
}

void requireAgreement(const Signature& ours, const Signature& theirs) {
  if (ours != theirs) {
    const char* parameter = ours.kind != theirs.kind           ? "cmdType"
                            : ours.type != theirs.type         ? "dataType"
                            : ours.reduceOp != theirs.reduceOp ? "op"
                            : ours.root != theirs.root         ? "root"
                                                               : "count";
    throw CommFailure(CommError::LinkMismatch, std::string("parameter [") + parameter +
                                                   "], with a count of local [" +
                                                   std::to_string(ours.count) + "], remote [" +
                                                   std::to_string(theirs.count) + "]");
  }
}

}  // namespace

void Bootstrap::ring() const { Clock::bumpAndWake(endpoint_.segment().header().setupBell); }

void Bootstrap::await(const std::function<bool()>& ready, Timeout limit, CommError atLimit) const {
  auto& bell = endpoint_.segment().header().setupBell;
  const TimePoint start = Clock::now();
  const uint64_t interruptions = health_.interruptions();
  for (uint32_t seen = bell; !ready(); seen = bell) {
    if (isAborted_()) {
      throw CommFailure(CommError::Internal, "the communicator was aborted during its set-up");
    }
    if (health_.interruptions() != interruptions) {
      throw CommFailure(CommError::Device, "the device stopped during the communicator's set-up");
    }
    if (limit && Clock::now() - start >= *limit) {
      throw CommFailure(atLimit, "a peer did not come in time");
    }
    Clock::waitOnWord(bell, seen, kAbortCheckInterval);
  }
}

void Bootstrap::join(Job& job, int host, int device) {
  RankState& self = endpoint_.self();
  if (self.taken.exchange(1) != 0) {
    throw CommFailure(CommError::BadMembers, "rank " + std::to_string(endpoint_.rank()) +
                                                 " has already joined this communicator");
  }
  self.host = host;
  self.device = device;
  self.process = ProcessId::self();
  SharedHeader& header = endpoint_.segment().header();
  const auto size = static_cast<uint32_t>(endpoint_.size());
  if (++header.joined == size) {
    ring();
  }
  const Rules& rules = endpoint_.rules();
  await([&] { return header.joined == size; }, rules.joinLimit, CommError::JoinTimeout);
  if (!rules.allowsSharedDevice) {
    refuseSharedDevices();
  }

  NetworkWatch& network = endpoint_.network();
  network.findLinks(job);
  network.post();
  // Set-up goes over sockets, which share the collectives' link only on TCP.
  await(
      [&] {
        if (rules.network != Network::Tcp) {
          return true;
        }
        const auto need = [&](int peer) {
          return peer == endpoint_.rank() ? Need::Writes : Need::Nothing;
        };
        if (const auto failure = network.failure(/*isRing=*/true, need)) {
          throw *failure;
        }
        return network.gotThrough(NetworkWatch::kAnyPeer, Clock::now());
      },
      rules.joinLimit, CommError::JoinTimeout);
}

void Bootstrap::refuseSharedDevices() const {
  std::map<std::pair<int, int>, int> rankOnDevice;
  for (const int peer : everyone()) {
    const RankState& state = endpoint_.segment().state(peer);
    const auto [first, isNew] = rankOnDevice.emplace(std::pair{state.host, state.device}, peer);
    if (!isNew) {
      throw CommFailure(CommError::SharedDevice, "rank " + std::to_string(first->second) +
                                                     " and rank " + std::to_string(peer) +
                                                     " both on device " +
                                                     std::to_string(state.device));
    }
  }
}

std::vector<int> Bootstrap::everyone() const {
  std::vector<int> ranks(endpoint_.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

std::vector<int> Bootstrap::neighboursAmong(const std::vector<int>& ranks) const {
  const size_t place = std::ranges::find(ranks, endpoint_.rank()) - ranks.begin();
  PGSIM_ASSERT(place < ranks.size());
  return {ranks[(place + ranks.size() - 1) % ranks.size()], ranks[(place + 1) % ranks.size()]};
}

std::optional<int> Bootstrap::firstThatLeft(const std::vector<int>& peers,
                                            const HasCome& hasCome) const {
  // Asked again, as it may have come just before it left.
  const auto found = std::ranges::find_if(peers, [&](int peer) {
    return !hasCome(peer) && endpoint_.segment().state(peer).hasLeft() && !hasCome(peer);
  });
  return found == peers.end() ? std::nullopt : std::optional(*found);
}

// A peer that leaves later has had this rank's message, and nothing tells of its end.
void Bootstrap::awaitPeers(const std::vector<int>& peers, const std::vector<int>& dialled,
                           const HasCome& hasCome) const {
  const Rules& rules = endpoint_.rules();
  if (const auto gone = rules.refusalTime ? firstThatLeft(dialled, hasCome) : std::nullopt) {
    await([end = Clock::now() + *rules.refusalTime] { return Clock::now() >= end; }, {}, {});
    throw CommFailure(CommError::Refused, "rank " + std::to_string(*gone));
  }
  auto next = peers.begin();
  await([&] { return (next = std::find_if_not(next, peers.end(), hasCome)) == peers.end(); },
        rules.connectLimit, CommError::ConnectTimeout);
}

// An exchange that fails does not count, so that a rank which is stopped in one can repeat it.
std::vector<Proposal> Bootstrap::exchange(const std::vector<int>& callers, Purpose purpose,
                                          const Proposal& mine) {
  const Segment& segment = endpoint_.segment();
  std::vector<int> kind = callers;
  kind.push_back(static_cast<int>(purpose));
  const uint64_t tag = exchangeTag(kind, exchangesByKind_[kind]);
  auto& slot = endpoint_.self().proposals[exchanges_ % 2];
  slot.proposal = mine;
  slot.tag = tag;
  ring();

  const HasCome hasCome = [&](int peer) {
    const auto& theirs = segment.state(peer).proposals;
    return theirs[0].tag == tag || theirs[1].tag == tag;
  };
  const std::vector<int> neighbours = neighboursAmong(callers);
  if (purpose == Purpose::Derive && std::cmp_equal(callers.size(), endpoint_.size())) {
    // A split gathers round sockets that are open already (commGetSplitInfo, in NCCL's init.cc), so
    // a neighbour's end is heard at once.
    await(
        [&] {
          if (const auto gone = firstThatLeft(neighbours, hasCome)) {
            throw CommFailure(CommError::Closed, "rank " + std::to_string(*gone));
          }
          return std::ranges::all_of(callers, hasCome);
        },
        {}, {});
  }
  awaitPeers(callers, neighbours, hasCome);

  std::vector<Proposal> proposals;
  for (const int peer : callers) {
    const auto& theirs = segment.state(peer).proposals;
    proposals.push_back(theirs[theirs[0].tag == tag ? 0 : 1].proposal);
  }
  ++exchangesByKind_[kind];
  ++exchanges_;
  return proposals;
}

std::vector<Proposal> Bootstrap::exchangeToDerive(const std::vector<int>& callers,
                                                  const Proposal& mine) {
  return exchange(callers, Purpose::Derive, mine);
}

bool Bootstrap::isConnected(const Connection& connection) const {
  if (connection.with == Connection::With::Everyone) {
    return endpoint_.size() == 1 || kindsConnected_.test(connection.index);
  }
  return connection.index == endpoint_.rank() ||
         pairsConnected_.contains({connection.with, connection.index});
}

Lane::End& Bootstrap::endOf(const Connection& connection, bool isOurs) const {
  const bool weSend = connection.with == Connection::With::Receiver;
  Lane& lane = weSend ? endpoint_.segment().lane(endpoint_.rank(), connection.index)
                      : endpoint_.segment().lane(connection.index, endpoint_.rank());
  return weSend == isOurs ? lane.sender : lane.receiver;
}

void Bootstrap::connect(std::span<const Connection> connections) {
  const auto isPair = [](const Connection& one) { return one.with != Connection::With::Everyone; };
  std::multimap<int, const Connection*> byPeer;
  std::vector<int> peers;
  for (const Connection& connection : connections) {
    if (isPair(connection)) {
      Lane::End& ours = endOf(connection, /*isOurs=*/true);
      if (!ours.hasCome) {
        ours.first = connection.signature;
        ours.hasCome = true;
      }
      byPeer.emplace(connection.index, &connection);
      peers.push_back(connection.index);
    }
  }
  ring();
  awaitPeers(peers, peers, [&](int peer) {
    const auto [first, last] = byPeer.equal_range(peer);
    return std::all_of(first, last, [&](const auto& entry) {
      return endOf(*entry.second, /*isOurs=*/false).hasCome.load();
    });
  });

  for (const Connection& connection : connections) {
    if (isPair(connection)) {
      requireAgreement(endOf(connection, true).first, endOf(connection, false).first);
      pairsConnected_.emplace(connection.with, connection.index);
    } else {
      const Proposal mine{0, 0, {}, connection.signature};
      for (const Proposal& theirs : exchange(everyone(), Purpose::Connect, mine)) {
        requireAgreement(mine.firstCall, theirs.firstCall);
      }
      kindsConnected_.set(connection.index);
    }
    hasConnections_ = true;
  }
}

void Bootstrap::close() {
  endpoint_.self().closedAt = Clock::now();
  endpoint_.self().closed = true;
  ring();
}

void Bootstrap::awaitLocalPeers(bool endsOnAbort) const {
  auto& bell = endpoint_.segment().header().setupBell;
  for (const int peer : everyone()) {
    const RankState& state = endpoint_.segment().state(peer);
    if (state.host == endpoint_.self().host && state.process.pid != getpid()) {
      for (uint32_t seen = bell; !(endsOnAbort && isAborted_()) && !state.hasLeft(); seen = bell) {
        Clock::waitOnWord(bell, seen, kAbortCheckInterval);
      }
    }
  }
}

void Bootstrap::meetLocalPeers() {
  const Segment& segment = endpoint_.segment();
  endpoint_.self().isLeaving = true;
  ring();
  std::vector<int> local = everyone();
  std::erase_if(local, [&](int peer) {
    const RankState& state = segment.state(peer);
    return state.host != endpoint_.self().host || state.process.pid == getpid();
  });
  std::vector<int> refusing = local;
  std::erase_if(refusing, [&](int peer) {
    const RankState& state = segment.state(peer);
    return state.closed && Clock::now() - state.closedAt.load() < kAbortTime;
  });
  awaitPeers(local, refusing, [&](int peer) { return segment.state(peer).isLeaving.load(); });
}

}  // namespace pgsim
