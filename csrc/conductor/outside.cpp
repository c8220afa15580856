#include "conductor/outside.h"

#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <sstream>

#include "core/base/descriptor.h"

namespace pgsim::conductor {
namespace {

using Odds = OutsideWait::Odds;

constexpr unsigned kAnyMode = S_IRUSR | S_IWUSR;

std::string descriptorPath(int process, int descriptor) {
  return procPath(process) + "/fd/" + std::to_string(descriptor);
}

std::string targetOf(const std::string& link) {
  char target[256];
  return {target,
          static_cast<size_t>(std::max<ssize_t>(readlink(link.c_str(), target, sizeof target), 0))};
}

// An IPv4 address gets the form that it has on a socket of both families.
std::vector<TcpSocket> tcpSockets() {
  std::vector<TcpSocket> sockets;
  for (const auto& [table, prefix] :
       {std::pair{"/proc/net/tcp", "0000000000000000FFFF0000"}, {"/proc/net/tcp6", ""}}) {
    std::istringstream lines(readFile(table));
    for (std::string line; std::getline(lines, line);) {
      std::istringstream words(line);
      std::string local, remote, state, other;
      uint64_t inode = 0;
      if (words >> other >> local >> remote >> state >> other >> other >> other >> other >> other >>
          inode) {
        sockets.push_back({prefix + local, prefix + remote, state == "0A", state == "08", inode});
      }
    }
  }
  return sockets;
}

// Zero if it has none, and empty if the kernel will not say.
std::optional<uint64_t> peerOfUnixSocket(uint64_t inode) {
  const Descriptor kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  const struct {
    nlmsghdr header;
    unix_diag_req request;
  } question{{sizeof question, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0},
             {AF_UNIX, 0, 0, ~0u, static_cast<uint32_t>(inode), UDIAG_SHOW_PEER, {~0u, ~0u}}};
  struct {
    nlmsghdr header;
    unix_diag_msg message;
    rtattr attribute;
    uint32_t peer;
  } answer{};
  const bool answered = send(kernel.get(), &question, sizeof question, 0) > 0 &&
                        recv(kernel.get(), &answer, sizeof answer, MSG_DONTWAIT) > 0;
  if (!answered || answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    return std::nullopt;
  }
  return answer.attribute.rta_type == UNIX_DIAG_PEER ? answer.peer : 0;
}

// The listener that has yet to accept this socket's connection, or zero.
uint64_t listenerOfUnixSocket(uint64_t inode) {
  const Descriptor kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  const struct {
    nlmsghdr header;
    unix_diag_req request;
  } question{{sizeof question, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP, 0, 0},
             {AF_UNIX, 0, 0, 1u << TCP_LISTEN, 0, UDIAG_SHOW_ICONS, {~0u, ~0u}}};
  send(kernel.get(), &question, sizeof question, 0);
  alignas(nlmsghdr) char answers[32 << 10];
  for (ssize_t left; (left = recv(kernel.get(), answers, sizeof answers, MSG_DONTWAIT)) > 0;) {
    for (auto* answer = reinterpret_cast<nlmsghdr*>(answers);
         NLMSG_OK(answer, left) && answer->nlmsg_type == SOCK_DIAG_BY_FAMILY;
         answer = NLMSG_NEXT(answer, left)) {
      auto* listener = static_cast<unix_diag_msg*>(NLMSG_DATA(answer));
      auto* queue = reinterpret_cast<rtattr*>(listener + 1);
      const std::span clients(static_cast<uint32_t*>(RTA_DATA(queue)),
                              RTA_PAYLOAD(queue) / sizeof(uint32_t));
      if (queue->rta_type == UNIX_DIAG_ICONS && std::ranges::count(clients, inode) != 0) {
        return listener->udiag_ino;
      }
    }
  }
  return 0;
}

std::string hostIn(const std::string& address) { return address.substr(0, address.find(':')); }

// The table gives the port in hexadecimal, after a colon.
std::string portIn(const std::string& address) {
  return "port " +
         std::to_string(std::strtol(address.c_str() + address.find(':') + 1, nullptr, 16));
}

// What follows `label` in the kernel's description of a descriptor.
std::string factOf(int process, int descriptor, const std::string& label) {
  const std::string facts = readFile(procPath(process) + "/fdinfo/" + std::to_string(descriptor));
  const size_t start = facts.find(label);
  return start == std::string::npos ? "" : facts.substr(start + label.size());
}

// Asks only until the answer is yes.
template <class Test>
bool remembered(std::set<int>& passed, int process, Test test) {
  return passed.contains(process) || (test() && passed.insert(process).second);
}

const OutsideWait kUnseenTimer{Odds::Certain,
                               "a timer that pgsim cannot move, as in a static or Go program"};

std::string socketNamed(uint64_t inode) { return "socket:[" + std::to_string(inode) + "]"; }

}  // namespace

Outside::Answer Outside::awaitedBy(const SleepingThread& sleeper, bool isListed) {
  if (!isListed && hasTimeLimit(sleeper)) {
    return kUnseenTimer;
  }
  switch (const CallKind kind = kindOfCall(sleeper)) {
    case CallKind::Inside:
      return std::nullopt;
    case CallKind::Signal:
      return ofSignal(sleeper);
    case CallKind::Lock:
      return lockIsHeldOutside(sleeper.process)
                 ? Answer({Odds::Certain, "a file lock that is held outside the job"})
                 : std::nullopt;
    case CallKind::Open:
      return {{Odds::Likely, "the other end of " + pathOpenedBy(sleeper)}};
    case CallKind::Receive:
    case CallKind::Send:
      if (!isListed &&
          socketHasLimit(sleeper, kind == CallKind::Send ? kHasSendLimit : kHasReceiveLimit)) {
        return {{Odds::Certain, "a socket's time limit, in a call that pgsim cannot cut short"}};
      }
      [[fallthrough]];
    case CallKind::Descriptors:
      return ofDescriptors(sleeper.process, descriptorsAwaitedBy(sleeper));
    case CallKind::Unknown:
      break;
  }
  if (sleeper.call == SleepingThread::kUnreadable) {
    return {{Odds::Certain, "something that /proc does not let pgsim see; try `pgsim doctor`"}};
  }
  return {{Odds::Certain,
           "system call " + std::to_string(sleeper.call) + ", which pgsim does not know"}};
}

void Outside::startLook() {
  tcpSockets_.clear();
  linksByTarget_.clear();
}

void Outside::forget() {
  std::erase_if(byTarget_,
                [&](const auto& known) { return known.second || byTarget_.size() > 1 << 16; });
  preloaded_.clear();
  keepingTimers_.clear();
}

Outside::Answer Outside::ofSignal(const SleepingThread& sleeper) {
  const bool alarmsAreSeen = remembered(preloaded_, sleeper.process, [&] {
    return readFile(procPath(sleeper.process) + "/maps").find("libpgsim_preload") !=
           std::string::npos;
  });
  return alarmsAreSeen ? OutsideWait{Odds::Possible, "a signal"} : kUnseenTimer;
}

// The one that is most likely to lead outside.
Outside::Answer Outside::ofDescriptors(int process, const std::vector<int>& descriptors) {
  Answer likeliest;
  for (const int descriptor : descriptors) {
    const std::string link = descriptorPath(process, descriptor);
    const std::string target = targetOf(link);
    Answer answer;
    if (target.starts_with("anon_inode:")) {
      answer = ofAnonymous(process, descriptor, target);
    } else if (const auto known = byTarget_.find(target); known != byTarget_.end()) {
      answer = known->second;
    } else {
      answer = byTarget_[target] = ofFile(link, target);
    }
    if (answer && (!likeliest || answer->odds > likeliest->odds)) {
      likeliest = answer;
    }
  }
  return likeliest;
}

Outside::Answer Outside::ofAnonymous(int process, int descriptor, const std::string& target) {
  if (target.ends_with("[eventfd]") || target.ends_with("[signalfd]")) {
    return std::nullopt;
  }
  if (target.ends_with("[eventpoll]")) {
    return ofDescriptors(process, membersOfEpoll(process, descriptor));
  }
  if (target.ends_with("[timerfd]")) {
    const bool isKept = remembered(keepingTimers_, process,
                                   [&] { return threadNamed(process, kAlarmsThread) != 0; });
    const bool isSeen = isKept || factOf(process, descriptor, "it_value: ").starts_with("(0, 0)");
    return isSeen ? Answer() : kUnseenTimer;
  }
  if (target.ends_with("[pidfd]")) {
    const int awaited = std::atoi(factOf(process, descriptor, "\nPid:").c_str());
    return processes_.ids().contains(awaited)
               ? std::nullopt
               : Answer({Odds::Certain, "a process outside the job"});
  }
  if (target.ends_with("inotify")) {
    return {{Odds::Likely, "a change to a file that it watches"}};
  }
  return {{Odds::Certain, target + ", which pgsim does not know"}};
}

Outside::Answer Outside::ofFile(const std::string& link, const std::string& target) const {
  struct stat file{};
  // The other side of a terminal that the job made is its own.
  if (stat(link.c_str(), &file) != 0 || target == "/dev/ptmx") {
    return std::nullopt;
  }
  if (S_ISFIFO(file.st_mode)) {
    const bool hasName = !target.starts_with("pipe:");
    if (!isHeld(target, S_IRUSR) || !isHeld(target, S_IWUSR)) {
      return {
          {Odds::Certain, (hasName ? target : "a pipe") + ", whose other end is outside the job"}};
    }
    return hasName ? Answer({Odds::Likely, "the other end of " + target}) : std::nullopt;
  }
  if (!S_ISSOCK(file.st_mode)) {
    return {{Odds::Certain, target}};
  }
  if ((page_.socketTraits.get(file.st_ino) & kServesOnlyTheJob) != 0) {
    return std::nullopt;
  }
  char name[32] = {};
  getxattr(link.c_str(), "system.sockprotoname", name, sizeof name - 1);
  const std::string protocol = name;
  if (protocol.starts_with("UNIX")) {
    return ofUnixSocket(file.st_ino);
  }
  if (protocol.starts_with("TCP")) {
    return ofTcpSocket(file.st_ino);
  }
  return {
      {protocol.starts_with("UDP") ? Odds::Likely : Odds::Certain, "a " + protocol + " socket"}};
}

Outside::Answer Outside::ofUnixSocket(uint64_t inode) const {
  const auto peer = peerOfUnixSocket(inode);
  if (peer == 0u) {
    // A worker that is stopped leaves its rank's connection in the queue.
    const uint64_t listener = listenerOfUnixSocket(inode);
    const bool isInside = listener != 0 && isHeld(socketNamed(listener), kAnyMode);
    return isInside ? std::nullopt : Answer({Odds::Likely, "a peer on a Unix socket"});
  }
  if (!peer || isHeld(socketNamed(*peer), kAnyMode)) {
    return std::nullopt;
  }
  return {{Odds::Certain, "a Unix socket that leads out of the job"}};
}

Outside::Answer Outside::ofTcpSocket(uint64_t inode) const {
  if (std::ranges::count(tcpSockets_, inode, &TcpSocket::inode) == 0) {
    tcpSockets_ = tcpSockets();
  }
  const std::vector<TcpSocket>& sockets = tcpSockets_;
  const auto own = std::ranges::find(sockets, inode, &TcpSocket::inode);
  if (own == sockets.end()) {
    return std::nullopt;
  }
  if (own->listens) {
    return {{Odds::Likely, "a client on " + portIn(own->local)}};
  }
  const auto peer = std::ranges::find_if(sockets, [&](const TcpSocket& other) {
    return other.local == own->remote && other.remote == own->local;
  });
  const auto isPeerInJob = [&](const TcpSocket& other) {
    // A connection that has not been accepted belongs to its listener.
    const bool owns = peer->inode != 0
                          ? other.inode == peer->inode
                          : other.listens && portIn(other.local) == portIn(peer->local);
    return owns && isHeld(socketNamed(other.inode), kAnyMode);
  };
  // The kernel forgets an end a minute after it was closed, while an epoll may still list ours.
  const auto wasPeerInJob = [&](const TcpSocket& other) {
    return own->peerHasClosed && hostIn(own->remote) == hostIn(own->local) && other.listens &&
           portIn(other.local) == portIn(own->remote) && isHeld(socketNamed(other.inode), kAnyMode);
  };
  if (peer != sockets.end() ? std::ranges::any_of(sockets, isPeerInJob)
                            : std::ranges::any_of(sockets, wasPeerInJob)) {
    return std::nullopt;
  }
  return {{Odds::Certain, "a connection to " + portIn(own->remote) + ", outside the job"}};
}

bool Outside::socketHasLimit(const SleepingThread& sleeper, SocketTrait limit) const {
  const std::string link = descriptorPath(sleeper.process, static_cast<int>(sleeper.arguments[0]));
  struct stat file{};
  return stat(link.c_str(), &file) == 0 && S_ISSOCK(file.st_mode) &&
         (page_.socketTraits.get(file.st_ino) & limit) != 0;
}

bool Outside::isHeld(const std::string& target, unsigned modes) const {
  const auto isListed = [&] {
    const auto [first, last] = linksByTarget_.equal_range(target);
    return std::any_of(first, last, [&](const auto& held) {
      struct stat access{};
      return lstat(held.second.c_str(), &access) == 0 && (access.st_mode & modes) != 0;
    });
  };
  if (isListed()) {
    return true;
  }
  linksByTarget_.clear();
  for (const int process : processes_.ids()) {
    for (const int descriptor : numberedEntries(procPath(process) + "/fd")) {
      const std::string link = descriptorPath(process, descriptor);
      linksByTarget_.emplace(targetOf(link), link);
    }
  }
  return isListed();
}

// /proc/locks lists each holder, and then its waiters with an arrow.
bool Outside::lockIsHeldOutside(int waiter) const {
  std::istringstream lines(readFile("/proc/locks"));
  int holder = 0;
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string first, other;
    int process = 0;
    words >> other >> first;
    if (first != "->") {
      words >> other >> other >> holder;
    } else if (words >> other >> other >> other >> process && process == waiter &&
               !processes_.ids().contains(holder)) {
      return true;
    }
  }
  return false;
}

}  // namespace pgsim::conductor
