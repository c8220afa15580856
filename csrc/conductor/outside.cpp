#include "conductor/outside.h"

#include <linux/futex.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/xattr.h>

#include <algorithm>
#include <cstring>
#include <sstream>

#include "core/descriptor.h"

// AArch64 has only the newer forms.
#ifndef SYS_poll
#define SYS_poll -2
#define SYS_select -3
#define SYS_epoll_wait -4
#endif
#ifndef SYS_epoll_pwait2
#define SYS_epoll_pwait2 441
#endif

namespace pgsim::conductor {
namespace {

constexpr size_t kMaxDescriptors = 1 << 16;
constexpr unsigned kAnyMode = S_IRUSR | S_IWUSR;

template <class T>
std::vector<T> readMemory(int process, uint64_t address, size_t count) {
  std::vector<T> values(address == 0 ? 0 : std::min(count, kMaxDescriptors));
  const iovec local{values.data(), values.size() * sizeof(T)};
  const iovec remote{reinterpret_cast<void*>(address), local.iov_len};
  process_vm_readv(process, &local, 1, &remote, 1, 0);
  return values;
}

std::string descriptorPath(int process, int descriptor) {
  return procPath(process) + "/fd/" + std::to_string(descriptor);
}

std::string targetOf(const std::string& link) {
  char target[256];
  return {target,
          static_cast<size_t>(std::max<ssize_t>(readlink(link.c_str(), target, sizeof target), 0))};
}

std::vector<int> membersOfEpoll(int process, int set) {
  std::vector<int> members;
  const std::string info = readFile(procPath(process) + "/fdinfo/" + std::to_string(set));
  for (size_t at = 0; (at = info.find("tfd:", at)) != std::string::npos;) {
    members.push_back(std::atoi(info.c_str() + (at += 4)));
  }
  return members;
}

std::vector<int> descriptorsAwaitedBy(const SleepingThread& sleeper) {
  const auto& arguments = sleeper.arguments;
  std::vector<int> descriptors;
  switch (sleeper.call) {
    case SYS_read:
    case SYS_readv:
    case SYS_write:
    case SYS_writev:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_sendto:
    case SYS_sendmsg:
    case SYS_sendfile:
    case SYS_connect:
      return {static_cast<int>(arguments[0])};
    case SYS_poll:
    case SYS_ppoll:
      for (const pollfd& entry : readMemory<pollfd>(sleeper.process, arguments[0], arguments[1])) {
        descriptors.push_back(entry.fd);
      }
      return descriptors;
    case SYS_select:
    case SYS_pselect6:
      for (const uint64_t set : {arguments[1], arguments[2]}) {
        const size_t count = static_cast<uint32_t>(arguments[0]);
        const auto bits = readMemory<uint8_t>(sleeper.process, set, (count + 7) / 8);
        for (size_t bit = 0; bit < std::min(count, 8 * bits.size()); ++bit) {
          if ((bits[bit / 8] >> bit % 8 & 1) != 0) {
            descriptors.push_back(static_cast<int>(bit));
          }
        }
      }
      return descriptors;
    case SYS_epoll_wait:
    case SYS_epoll_pwait:
    case SYS_epoll_pwait2:
      return membersOfEpoll(sleeper.process, static_cast<int>(arguments[0]));
    default:
      return {};
  }
}

struct TcpSocket {
  std::string local;
  std::string remote;
  bool listens;
  uint64_t inode;
};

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
        sockets.push_back({prefix + local, prefix + remote, state == "0A", inode});
      }
    }
  }
  return sockets;
}

// Zero if it has none, or if the kernel will not say.
uint64_t peerOfUnixSocket(uint64_t inode) {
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
  return answered && answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY &&
                 answer.attribute.rta_type == UNIX_DIAG_PEER
             ? answer.peer
             : 0;
}

std::string socketNamed(uint64_t inode) { return "socket:[" + std::to_string(inode) + "]"; }

}  // namespace

bool hasTimeLimit(const SleepingThread& sleeper) {
  const auto& arguments = sleeper.arguments;
  switch (sleeper.call) {
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
    case SYS_restart_syscall:
      return true;
    case SYS_futex:
    case SYS_epoll_pwait2:
      return arguments[3] != 0;
    case SYS_ppoll:
    case SYS_rt_sigtimedwait:
      return arguments[2] != 0;
    case SYS_select:
    case SYS_pselect6:
      return arguments[4] != 0;
    case SYS_poll:
      return static_cast<int>(arguments[2]) >= 0;
    case SYS_epoll_wait:
    case SYS_epoll_pwait:
      return static_cast<int>(arguments[3]) >= 0;
    default:
      return false;
  }
}

std::optional<std::string> Outside::awaitedBy(const SleepingThread& sleeper) {
  if (sleeper.call == SYS_flock || sleeper.call == SYS_fcntl) {
    return lockIsHeldOutside(sleeper.process) ? std::optional("a file lock") : std::nullopt;
  }
  for (const int descriptor : descriptorsAwaitedBy(sleeper)) {
    const std::string target = targetOf(descriptorPath(sleeper.process, descriptor));
    auto known = leadsOut_.find(target);
    if (known == leadsOut_.end()) {
      known = leadsOut_.emplace(target, leadsOut(sleeper.process, descriptor, target)).first;
    }
    if (known->second) {
      return target;
    }
  }
  return std::nullopt;
}

bool Outside::leadsOut(int process, int descriptor, const std::string& target) {
  const std::string link = descriptorPath(process, descriptor);
  struct stat file{};
  if (target.starts_with("anon_inode:") || stat(link.c_str(), &file) != 0) {
    return false;
  }
  if (S_ISFIFO(file.st_mode)) {
    return !isHeld(target, S_IRUSR) || !isHeld(target, S_IWUSR);
  }
  if (!S_ISSOCK(file.st_mode)) {
    return target != "/dev/ptmx";  // The other side of a terminal that the job made is its own.
  }
  char protocol[32] = {};
  getxattr(link.c_str(), "system.sockprotoname", protocol, sizeof protocol - 1);
  if (std::string_view(protocol).starts_with("UNIX")) {
    const uint64_t peer = peerOfUnixSocket(file.st_ino);
    return peer != 0 && !isHeld(socketNamed(peer), kAnyMode);
  }
  return !std::string_view(protocol).starts_with("TCP") || socketLeadsOut(file.st_ino);
}

bool Outside::socketLeadsOut(uint64_t inode) const {
  const std::vector<TcpSocket> sockets = tcpSockets();
  const auto own = std::ranges::find(sockets, inode, &TcpSocket::inode);
  if (own == sockets.end() || own->listens) {
    return false;
  }
  const auto peer = std::ranges::find_if(sockets, [&](const TcpSocket& other) {
    return other.local == own->remote && other.remote == own->local;
  });
  if (peer == sockets.end()) {
    return true;
  }
  // A connection that has not been accepted belongs to its listener.
  const std::string port = peer->local.substr(peer->local.find(':'));
  return std::ranges::none_of(sockets, [&](const TcpSocket& other) {
    const bool owns = peer->inode != 0 ? other.inode == peer->inode
                                       : other.listens && other.local.ends_with(port);
    return owns && isHeld(socketNamed(other.inode), kAnyMode);
  });
}

bool Outside::isHeld(const std::string& target, unsigned modes) const {
  for (const int process : processes_.ids()) {
    for (const int descriptor : numberedEntries(procPath(process) + "/fd")) {
      const std::string link = descriptorPath(process, descriptor);
      struct stat access{};
      if (targetOf(link) == target && lstat(link.c_str(), &access) == 0 &&
          (access.st_mode & modes) != 0) {
        return true;
      }
    }
  }
  return false;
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
