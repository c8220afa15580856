#include "core/faults/store_outage.h"

#include <dlfcn.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <span>

#include "core/base/rebind.h"
#include "core/transport/network.h"

namespace pgsim {
namespace {

// A socket that is not read stays ready, so the server would spin.
constexpr auto kDeafInterval = std::chrono::milliseconds(20);

decltype(&epoll_pwait) nextEpollPwait;
decltype(&poll) nextPoll;
decltype(&connect) nextConnect;
std::atomic<bool> followsLinks{false};

Outage storeOutage() { return Outage(Job::instance().counter(counters::kStoreDownUntil)); }

// torch names the server's thread, with either of its two backends.
bool servesStore() {
  thread_local const bool serves = [] {
    char name[16] = {};
    prctl(PR_GET_NAME, name);
    const bool named = std::string_view(name).starts_with("pt_tcpstore");
    if (named) {
      ++Job::instance().counter(counters::kStoreServers);
    }
    return named;
  }();
  return serves;
}

// Zero if it is not a socket of the Internet's kinds.
int portOf(int descriptor, decltype(&getsockname) nameOf) {
  sockaddr_in6 address{};
  socklen_t length = sizeof address;
  const bool isKnown = nameOf(descriptor, reinterpret_cast<sockaddr*>(&address), &length) == 0 &&
                       (address.sin6_family == AF_INET || address.sin6_family == AF_INET6);
  return isKnown ? ntohs(address.sin6_port) : 0;  // Both kinds have it in the same place.
}

std::optional<int> placeOf(int64_t process) {
  const int64_t oneMore = Job::instance().counter(counters::kHostOfProcess, process);
  return oneMore == 0 ? std::nullopt : std::optional<int>(oneMore - 1);
}

bool comesOverACutLink(int descriptor) {
  Job& job = Job::instance();
  const int port = followsLinks ? portOf(descriptor, getpeername) : 0;
  if (port == 0) {
    return false;
  }
  const auto client = placeOf(job.counter(counters::kProcessOfPort, port));
  // A launcher that serves every host stands for the first one's.
  const int server = placeOf(getpid()).value_or(0);
  return client && client != server && Link(job, *client, server).cutsSockets();
}

bool isUnheard(int descriptor) {
  struct stat status{};
  return (storeOutage().lasts() && fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode)) ||
         comesOverACutLink(descriptor);
}

// All hosts share one loopback, so only its port tells a server where a connection comes from.
int notingConnect(int descriptor, const sockaddr* address, socklen_t length) {
  const int result = nextConnect(descriptor, address, length);
  const int savedErrno = errno;
  if (const int port = portOf(descriptor, getsockname); port != 0) {
    Job::instance().counter(counters::kProcessOfPort, port) = getpid();
  }
  errno = savedErrno;
  return result;
}

int asIfInterrupted() {
  Clock::sleepFor(kDeafInterval);
  errno = EINTR;
  return -1;
}

int deafEpollPwait(int set, epoll_event* events, int room, int timeout, const sigset_t* mask) {
  const bool serves = servesStore();
  const int ready = nextEpollPwait(set, events, room, timeout, mask);
  if (ready <= 0 || !serves) {
    return ready;
  }
  const auto heard =
      std::remove_if(events, events + ready,
                     [](const epoll_event& event) { return isUnheard(event.data.fd); }) -
      events;
  return heard != 0 ? static_cast<int>(heard) : asIfInterrupted();
}

int deafEpollWait(int set, epoll_event* events, int room, int timeout) {
  return deafEpollPwait(set, events, room, timeout, nullptr);
}

int deafPoll(pollfd* descriptors, nfds_t count, int timeout) {
  const bool serves = servesStore();
  int ready = nextPoll(descriptors, count, timeout);
  if (ready <= 0 || !serves) {
    return ready;
  }
  for (pollfd& descriptor : std::span(descriptors, count)) {
    if (descriptor.revents != 0 && isUnheard(descriptor.fd)) {
      descriptor.revents = 0;
      --ready;
    }
  }
  return ready != 0 ? ready : asIfInterrupted();
}

}  // namespace

void prepareStoreOutage(bool ofLinks) {
  if (ofLinks && !followsLinks.exchange(true)) {
    nextConnect = reinterpret_cast<decltype(&connect)>(dlsym(RTLD_DEFAULT, "connect"));
    pgsim_rebind_function("connect", reinterpret_cast<void*>(notingConnect));
  }
  nextEpollPwait = reinterpret_cast<decltype(&epoll_pwait)>(dlsym(RTLD_DEFAULT, "epoll_pwait"));
  nextPoll = reinterpret_cast<decltype(&poll)>(dlsym(RTLD_DEFAULT, "poll"));
  pgsim_rebind_function("epoll_pwait", reinterpret_cast<void*>(deafEpollPwait));
  pgsim_rebind_function("epoll_wait", reinterpret_cast<void*>(deafEpollWait));
  pgsim_rebind_function("poll", reinterpret_cast<void*>(deafPoll));
}

void takeStoreDown(Timeout duration) { storeOutage().start(duration); }

}  // namespace pgsim
