// Sockets' time limits, and what the conductor needs to know of listeners and their clients.
#include "preload/time/sockets.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>
#include <utility>

#include "preload/time/callers.h"
#include "preload/time/retries.h"
#include "preload/time/timed_wait.h"

using namespace pgsim;
using namespace pgsim::preload;

namespace {

// These spare a system call in each send and recv, and in each read. A limit that they miss, as on
// a socket from before an exec, keeps time real.
std::atomic<bool> someSocketHasALimit{false};
std::atomic<bool> mayHaveALimit[1024];

std::atomic<bool>& hintFor(int file) {
  return mayHaveALimit[static_cast<unsigned>(file) % std::size(mayHaveALimit)];
}

void setTrait(int socket, SocketTrait trait, bool isSet) {
  if (struct stat status{}; fstat(socket, &status) == 0) {
    auto& traits = clockPage().socketTraits;
    const uint32_t before = traits.get(status.st_ino);
    if (const uint32_t after = isSet ? before | trait : before & ~trait; after != before) {
      traits.set(status.st_ino, after);
    }
  }
}

// Zero if it has none.
Nanoseconds limitOf(int socket, int option) {
  const int savedErrno = errno;
  timeval limit{};
  socklen_t size = sizeof limit;
  getsockopt(socket, SOL_SOCKET, option, &limit, &size);
  errno = savedErrno;
  return nanosecondsOf({limit.tv_sec, limit.tv_usec * 1000});
}

void noteLimits(int socket) {
  someSocketHasALimit = true;
  const bool limitsReceives = limitOf(socket, SO_RCVTIMEO) != 0;
  if (limitsReceives) {
    hintFor(socket) = true;
  }
  setTrait(socket, kHasReceiveLimit, limitsReceives);
  setTrait(socket, kHasSendLimit, limitOf(socket, SO_SNDTIMEO) != 0);
}

// The kernel does not restart a call that has a limit, so the nudge ends it.
template <class Call>
auto withinLimit(int socket, int option, int flags, Call call,
                 const void* caller = __builtin_return_address(0)) {
  const bool mayWait = someSocketHasALimit && (flags & (MSG_DONTWAIT | MSG_ERRQUEUE)) == 0;
  const Nanoseconds limit = mayWait ? limitOf(socket, option) : 0;
  if (limit == 0 || (fcntl(socket, F_GETFL) & O_NONBLOCK) != 0) {
    return call();
  }
  const TimedWait wait(limit, {caller, Origin::Kind::SocketLimit});
  bool isFirstTry = true;
  return despiteNudges([&]() -> decltype(call()) {
    if (!std::exchange(isFirstTry, false) && wait.left() == 0) {
      errno = EAGAIN;
      return -1;
    }
    return call();
  });
}

// A connection inherits its listener's limits.
int afterAccept(int socket) {
  if (socket >= 0 && someSocketHasALimit) {
    noteLimits(socket);
  }
  return socket;
}

// Zero for other families.
uint16_t portOf(const sockaddr* address) {
  const bool hasPort = address->sa_family == AF_INET || address->sa_family == AF_INET6;
  return hasPort ? ntohs(reinterpret_cast<const sockaddr_in*>(address)->sin_port) : 0;
}

// Its listeners are in a folder pymp-*, or have an abstract name.
bool isOfMultiprocessing(const sockaddr_un& address) {
  return address.sun_family == AF_UNIX && (std::strstr(address.sun_path, "/pymp-") != nullptr ||
                                           std::memcmp(address.sun_path, "\0listener-", 10) == 0);
}

bool isStream(int socket) {
  int type = 0;
  socklen_t size = sizeof type;
  return getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_STREAM;
}

}  // namespace

ssize_t pgsim::preload::readWithinLimit(int file, void* data, size_t size, const void* caller) {
  const auto call = [&] { return PGSIM_NEXT(read)(file, data, size); };
  return hintFor(file) ? withinLimit(file, SO_RCVTIMEO, 0, call, caller) : call();
}

#define PGSIM_LIMITED(option, flags, name, ...) \
  withinLimit(socket, option, flags, [&] { return PGSIM_NEXT(name)(socket, __VA_ARGS__); })

extern "C" {

int setsockopt(int socket, int level, int name, const void* value, socklen_t size) noexcept {
  const int result = PGSIM_NEXT(setsockopt)(socket, level, name, value, size);
  if (result == 0 && level == SOL_SOCKET && (name == SO_RCVTIMEO || name == SO_SNDTIMEO) &&
      clockIsShared()) {
    noteLimits(socket);
  }
  return result;
}

int listen(int socket, int backlog) noexcept {
  const int result = PGSIM_NEXT(listen)(socket, backlog);
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  if (result == 0 && clockIsShared() &&
      getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size) == 0) {
    clockPage().isPortOfJob[portOf(reinterpret_cast<sockaddr*>(&address))] = true;
    const Author author = authorOf(__builtin_return_address(0));
    if (author == Author::Framework || author == Author::Cluster ||
        isOfMultiprocessing(reinterpret_cast<sockaddr_un&>(address))) {
      setTrait(socket, kServesOnlyTheJob, true);
    }
  }
  return result;
}

int connect(int socket, const sockaddr* address, socklen_t size) {
  const bool isInternet = address != nullptr && size >= sizeof(sockaddr_in) && portOf(address) != 0;
  if (isInternet && clockIsShared() && !clockPage().isPortOfJob[portOf(address)] &&
      authorOf(__builtin_return_address(0)) != Author::Framework && isStream(socket)) {
    noteLookForServer();
  }
  return PGSIM_NEXT(connect)(socket, address, size);
}

// A TCPStore's client times out through its socket's limit.
ssize_t recv(int socket, void* data, size_t size, int flags) {
  return PGSIM_LIMITED(SO_RCVTIMEO, flags, recv, data, size, flags);
}

ssize_t recvfrom(int socket, void* data, size_t size, int flags, sockaddr* peer,
                 socklen_t* peerSize) {
  return PGSIM_LIMITED(SO_RCVTIMEO, flags, recvfrom, data, size, flags, peer, peerSize);
}

ssize_t recvmsg(int socket, msghdr* message, int flags) {
  return PGSIM_LIMITED(SO_RCVTIMEO, flags, recvmsg, message, flags);
}

// So does the server of torch_npu's ParallelStore, to see that it should stop.
int accept(int socket, sockaddr* peer, socklen_t* peerSize) {
  return afterAccept(PGSIM_LIMITED(SO_RCVTIMEO, 0, accept, peer, peerSize));
}

int accept4(int socket, sockaddr* peer, socklen_t* peerSize, int flags) {
  return afterAccept(PGSIM_LIMITED(SO_RCVTIMEO, 0, accept4, peer, peerSize, flags));
}

ssize_t send(int socket, const void* data, size_t size, int flags) {
  return PGSIM_LIMITED(SO_SNDTIMEO, flags, send, data, size, flags);
}

ssize_t sendto(int socket, const void* data, size_t size, int flags, const sockaddr* peer,
               socklen_t peerSize) {
  return PGSIM_LIMITED(SO_SNDTIMEO, flags, sendto, data, size, flags, peer, peerSize);
}

ssize_t sendmsg(int socket, const msghdr* message, int flags) {
  return PGSIM_LIMITED(SO_SNDTIMEO, flags, sendmsg, message, flags);
}

// What a program built with _FORTIFY_SOURCE calls instead.
ssize_t __recv_chk(int socket, void* data, size_t size, size_t, int flags) {
  return PGSIM_LIMITED(SO_RCVTIMEO, flags, recv, data, size, flags);
}
}
