// What the ranks of a communicator settle on the host, outside the streams: joining, connecting,
// deriving and leaving. A stuck collective therefore holds none of it up.
#pragma once

#include <bitset>
#include <map>
#include <span>

#include "core/device/device_health.h"
#include "core/transport/endpoint.h"

namespace pgsim {

// Something that a library sets up at the first call that needs it, while the host waits.
struct Connection {
  static constexpr int kMaxKinds = 32;
  enum class With { Everyone, Receiver, Sender };

  With with;
  int index;  // The peer. With everyone, a kind of call as the vendor numbers them.
  size_t deviceBytes = 0;
  Signature signature{};  // The ends must agree on it.
};

// Every wait throws CommFailure at its limit, at an abort, or when the device fails or is stopped.
class Bootstrap {
 public:
  Bootstrap(Endpoint& endpoint, DeviceHealth& health, std::function<bool()> isAborted)
      : endpoint_(endpoint), health_(health), isAborted_(std::move(isAborted)) {}

  void join(Job& job, int host, int device);

  // Returns what each of `callers` gave.
  std::vector<Proposal> exchangeToDerive(const std::vector<int>& callers, const Proposal& mine);
  std::vector<int> everyone() const;

  bool isConnected(const Connection& connection) const;
  bool hasConnections() const { return hasConnections_; }
  // A rank announces all of its pairs before it waits for any.
  void connect(std::span<const Connection> connections);

  void close();
  // Until the other processes of this host have closed it or ended. It never throws.
  void awaitLocalPeers(bool endsOnAbort) const;
  // Until the host's other ranks have called this too.
  void meetLocalPeers();

 private:
  enum class Purpose { Derive = -1, Connect = -2 };
  using HasCome = std::function<bool(int peer)>;

  void await(const std::function<bool()>& ready, Timeout limit, CommError atLimit) const;
  // This rank makes new connections to `dialled`, and so is refused by one that has left.
  void awaitPeers(const std::vector<int>& peers, const std::vector<int>& dialled,
                  const HasCome& hasCome) const;
  std::vector<Proposal> exchange(const std::vector<int>& callers, Purpose purpose,
                                 const Proposal& mine);
  std::vector<int> neighboursAmong(const std::vector<int>& ranks) const;
  std::optional<int> firstThatLeft(const std::vector<int>& peers, const HasCome& hasCome) const;
  Lane::End& endOf(const Connection& connection, bool isOurs) const;
  void refuseSharedDevices() const;
  void ring() const;

  Endpoint& endpoint_;
  DeviceHealth& health_;
  const std::function<bool()> isAborted_;

  std::map<std::vector<int>, uint64_t> exchangesByKind_;
  uint64_t exchanges_ = 0;
  std::bitset<Connection::kMaxKinds> kindsConnected_;
  std::set<std::pair<Connection::With, int>> pairsConnected_;
  std::atomic<bool> hasConnections_{false};
};

}  // namespace pgsim
