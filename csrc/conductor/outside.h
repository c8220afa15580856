// Tells whether a sleeping thread waits for something that the job's clock does not govern.
#pragma once

#include <unordered_map>

#include "conductor/calls.h"

namespace pgsim::conductor {

struct OutsideWait {
  // Whether what ends the wait is beyond the job's clock. Anyone may connect to a listener, for
  // instance, so that is only likely.
  enum class Odds { Possible, Likely, Certain };

  Odds odds;
  std::string what;  // It follows "waits for".
};

struct TcpSocket {
  std::string local;
  std::string remote;
  bool listens;
  bool peerHasClosed;
  uint64_t inode;
};

class Outside {
 public:
  Outside(const ClockPage& page, const Processes& processes) : page_(page), processes_(processes) {}

  // `isListed` says whether the preloaded library has listed a deadline for the thread.
  std::optional<OutsideWait> awaitedBy(const SleepingThread& sleeper, bool isListed);
  // Call before asking about the threads of one moment, which share a reading of the job's files.
  void startLook();
  // Call when the job has done something, as a process of it may since have taken the other end.
  void forget();

 private:
  using Answer = std::optional<OutsideWait>;

  Answer ofSignal(const SleepingThread& sleeper);
  Answer ofDescriptors(int process, const std::vector<int>& descriptors);
  Answer ofAnonymous(int process, int descriptor, const std::string& target);
  Answer ofFile(const std::string& link, const std::string& target) const;
  Answer ofUnixSocket(uint64_t inode) const;
  Answer ofTcpSocket(uint64_t inode) const;
  bool socketHasLimit(const SleepingThread& sleeper, SocketTrait limit) const;
  // Whether a process of the job has `target` open with one of the permission bits in `modes`.
  bool isHeld(const std::string& target, unsigned modes) const;
  bool lockIsHeldOutside(int waiter) const;

  const ClockPage& page_;
  const Processes& processes_;
  std::map<std::string, Answer> byTarget_;
  // Each is read again whenever it lacks what is sought, as that may have been opened since.
  mutable std::vector<TcpSocket> tcpSockets_;
  mutable std::unordered_multimap<std::string, std::string> linksByTarget_;
  // Processes that are known to have the preloaded library, and its thread for timers.
  std::set<int> preloaded_;
  std::set<int> keepingTimers_;
};

}  // namespace pgsim::conductor
