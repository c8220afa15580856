#include "core/faults/store_outage.h"

#include <dlfcn.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <span>

#include "core/base/rebind.h"
#include "core/record/outage.h"

namespace pgsim {
namespace {

// A socket that is not read stays ready, so the server would spin.
constexpr auto kDeafInterval = std::chrono::milliseconds(20);

decltype(&epoll_pwait) nextEpollPwait;
decltype(&poll) nextPoll;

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

bool isSocket(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode);
}

int asIfInterrupted() {
  Clock::sleepFor(kDeafInterval);
  errno = EINTR;
  return -1;
}

int deafEpollPwait(int set, epoll_event* events, int room, int timeout, const sigset_t* mask) {
  const bool serves = servesStore();
  const int ready = nextEpollPwait(set, events, room, timeout, mask);
  if (ready <= 0 || !serves || !storeOutage().lasts()) {
    return ready;
  }
  const auto heard =
      std::remove_if(events, events + ready,
                     [](const epoll_event& event) { return isSocket(event.data.fd); }) -
      events;
  return heard != 0 ? static_cast<int>(heard) : asIfInterrupted();
}

int deafEpollWait(int set, epoll_event* events, int room, int timeout) {
  return deafEpollPwait(set, events, room, timeout, nullptr);
}

int deafPoll(pollfd* descriptors, nfds_t count, int timeout) {
  const bool serves = servesStore();
  int ready = nextPoll(descriptors, count, timeout);
  if (ready <= 0 || !serves || !storeOutage().lasts()) {
    return ready;
  }
  for (pollfd& descriptor : std::span(descriptors, count)) {
    if (descriptor.revents != 0 && isSocket(descriptor.fd)) {
      descriptor.revents = 0;
      --ready;
    }
  }
  return ready != 0 ? ready : asIfInterrupted();
}

}  // namespace

void prepareStoreOutage() {
  nextEpollPwait = reinterpret_cast<decltype(&epoll_pwait)>(dlsym(RTLD_DEFAULT, "epoll_pwait"));
  nextPoll = reinterpret_cast<decltype(&poll)>(dlsym(RTLD_DEFAULT, "poll"));
  pgsim_rebind_function("epoll_pwait", reinterpret_cast<void*>(deafEpollPwait));
  pgsim_rebind_function("epoll_wait", reinterpret_cast<void*>(deafEpollWait));
  pgsim_rebind_function("poll", reinterpret_cast<void*>(deafPoll));
}

void takeStoreDown(Timeout duration) { storeOutage().start(duration); }

}  // namespace pgsim
