// Waits for files and sockets.
#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/socket.h>

#include <algorithm>
#include <climits>

#include "preload/timed_wait.h"

using namespace pgsim;
using namespace pgsim::preload;

namespace {

// Spares the processes that never set one a system call in each recv.
std::atomic<bool> someSocketHasALimit{false};

// `call` takes milliseconds, which are negative for no limit.
template <class Call>
int waitMilliseconds(int limit, Call call) {
  const timespec time = timespecOf(limit * kMillisecond);
  return waitAtMost(limit < 0 ? nullptr : &time, [&](const timespec* left) {
    return call(left == nullptr
                    ? -1
                    : static_cast<int>((nanosecondsOf(*left) + kMillisecond - 1) / kMillisecond));
  });
}

// Waits out the socket's receive limit on the shared clock. If it passes, sets errno and is false.
bool waitWithinLimit(int socket, int flags) {
  timeval limit{};
  socklen_t limitSize = sizeof limit;
  if (!someSocketHasALimit || !clockIsShared() || (flags & (MSG_DONTWAIT | MSG_ERRQUEUE)) != 0 ||
      getsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &limit, &limitSize) != 0 ||
      (limit.tv_sec == 0 && limit.tv_usec == 0) || (fcntl(socket, F_GETFL) & O_NONBLOCK) != 0) {
    return true;
  }
  pollfd descriptor{socket, POLLIN, 0};
  const timespec time{limit.tv_sec, limit.tv_usec * 1000};
  const int ready = ppoll(&descriptor, 1, &time, nullptr);
  errno = ready == 0 ? EAGAIN : errno;
  return ready > 0;
}

}  // namespace

extern "C" {

int poll(pollfd* descriptors, nfds_t count, int limit) {
  return waitMilliseconds(limit,
                          [&](int left) { return PGSIM_NEXT(poll)(descriptors, count, left); });
}

int ppoll(pollfd* descriptors, nfds_t count, const timespec* limit, const sigset_t* mask) {
  sigset_t room;
  return waitAtMost(limit, [&](const timespec* left) {
    return PGSIM_NEXT(ppoll)(descriptors, count, left, withoutNudge(mask, room));
  });
}

int epoll_pwait(int set, epoll_event* events, int count, int limit, const sigset_t* mask) {
  sigset_t room;
  return waitMilliseconds(limit, [&](int left) {
    return PGSIM_NEXT(epoll_pwait)(set, events, count, left, withoutNudge(mask, room));
  });
}

int epoll_wait(int set, epoll_event* events, int count, int limit) {
  return waitMilliseconds(
      limit, [&](int left) { return PGSIM_NEXT(epoll_wait)(set, events, count, left); });
}

int pselect(int count, fd_set* readers, fd_set* writers, fd_set* errors, const timespec* limit,
            const sigset_t* mask) {
  sigset_t room;
  const auto call = [&](const timespec* left) {
    return PGSIM_NEXT(pselect)(count, readers, writers, errors, left, withoutNudge(mask, room));
  };
  // Before 3.11, this is how Python sleeps.
  return waitAtMost(limit, call, count == 0 ? TimedWait::Kind::ScriptSleep : TimedWait::Kind::Wait);
}

int select(int count, fd_set* readers, fd_set* writers, fd_set* errors, timeval* limit) {
  if (limit == nullptr || limit->tv_sec < 0 || limit->tv_usec < 0) {
    return despiteNudges(
        [&] { return PGSIM_NEXT(select)(count, readers, writers, errors, limit); });
  }
  const timespec time = timespecOf(nanosecondsOf({limit->tv_sec, 0}) + limit->tv_usec * 1000);
  const Nanoseconds deadline = simulatedNow() + nanosecondsOf(time);
  const int result = pselect(count, readers, writers, errors, &time, nullptr);
  const timespec left = timespecOf(result == 0 ? 0 : deadline - simulatedNow());
  *limit = {left.tv_sec, left.tv_nsec / 1000};
  return result;
}

int setsockopt(int socket, int level, int name, const void* value, socklen_t size) noexcept {
  if (level == SOL_SOCKET && name == SO_RCVTIMEO) {
    someSocketHasALimit = true;
  }
  return PGSIM_NEXT(setsockopt)(socket, level, name, value, size);
}

// A TCPStore's client times out through its socket's limit.
ssize_t recv(int socket, void* data, size_t size, int flags) {
  return size == 0 || waitWithinLimit(socket, flags) ? PGSIM_NEXT(recv)(socket, data, size, flags)
                                                     : -1;
}

ssize_t recvfrom(int socket, void* data, size_t size, int flags, sockaddr* peer,
                 socklen_t* peerSize) {
  return size == 0 || waitWithinLimit(socket, flags)
             ? PGSIM_NEXT(recvfrom)(socket, data, size, flags, peer, peerSize)
             : -1;
}

ssize_t recvmsg(int socket, msghdr* message, int flags) {
  return waitWithinLimit(socket, flags) ? PGSIM_NEXT(recvmsg)(socket, message, flags) : -1;
}

// So does the server of torch_npu's ParallelStore, to see that it should stop.
int accept(int socket, sockaddr* peer, socklen_t* peerSize) {
  return waitWithinLimit(socket, 0) ? PGSIM_NEXT(accept)(socket, peer, peerSize) : -1;
}

int accept4(int socket, sockaddr* peer, socklen_t* peerSize, int flags) {
  return waitWithinLimit(socket, 0) ? PGSIM_NEXT(accept4)(socket, peer, peerSize, flags) : -1;
}

// What a program built with _FORTIFY_SOURCE calls instead.
int __poll_chk(pollfd* descriptors, nfds_t count, int limit, size_t) {
  return poll(descriptors, count, limit);
}
ssize_t __recv_chk(int socket, void* data, size_t size, size_t, int flags) {
  return recv(socket, data, size, flags);
}
}
