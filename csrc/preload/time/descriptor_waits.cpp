// Waits for several files or sockets at once.
#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>

#include "preload/time/timed_wait.h"

using namespace pgsim;
using namespace pgsim::preload;

namespace {

// `call` takes milliseconds, which are negative for no limit.
template <class Call>
int waitMilliseconds(int limit, Origin origin, Call call) {
  const timespec time = timespecOf(limit * kMillisecond);
  return waitAtMost(limit < 0 ? nullptr : &time, origin, [&](const timespec* left) {
    return call(left == nullptr
                    ? -1
                    : static_cast<int>((nanosecondsOf(*left) + kMillisecond - 1) / kMillisecond));
  });
}

int pollFrom(Origin origin, pollfd* descriptors, nfds_t count, int limit) {
  return waitMilliseconds(limit, origin,
                          [&](int left) { return PGSIM_NEXT(poll)(descriptors, count, left); });
}

int selectFrom(Origin origin, int count, fd_set* readers, fd_set* writers, fd_set* errors,
               const timespec* limit, const sigset_t* mask) {
  // Before 3.11, this is how Python sleeps.
  origin.kind = count == 0 ? Origin::Kind::EmptySelect : Origin::Kind::Descriptors;
  sigset_t room;
  return waitAtMost(limit, origin, [&](const timespec* left) {
    return PGSIM_NEXT(pselect)(count, readers, writers, errors, left, withoutNudge(mask, room));
  });
}

}  // namespace

extern "C" {

int poll(pollfd* descriptors, nfds_t count, int limit) {
  return pollFrom(PGSIM_ORIGIN(Descriptors), descriptors, count, limit);
}

// What a program built with _FORTIFY_SOURCE calls instead.
int __poll_chk(pollfd* descriptors, nfds_t count, int limit, size_t) {
  return pollFrom(PGSIM_ORIGIN(Descriptors), descriptors, count, limit);
}

int ppoll(pollfd* descriptors, nfds_t count, const timespec* limit, const sigset_t* mask) {
  sigset_t room;
  return waitAtMost(limit, PGSIM_ORIGIN(Descriptors), [&](const timespec* left) {
    return PGSIM_NEXT(ppoll)(descriptors, count, left, withoutNudge(mask, room));
  });
}

// An event loop sleeps in these, so they are not marked as waits on descriptors.
int epoll_wait(int set, epoll_event* events, int count, int limit) {
  return waitMilliseconds(limit, PGSIM_ORIGIN(), [&](int left) {
    return PGSIM_NEXT(epoll_wait)(set, events, count, left);
  });
}

int epoll_pwait(int set, epoll_event* events, int count, int limit, const sigset_t* mask) {
  sigset_t room;
  return waitMilliseconds(limit, PGSIM_ORIGIN(), [&](int left) {
    return PGSIM_NEXT(epoll_pwait)(set, events, count, left, withoutNudge(mask, room));
  });
}

#if __GLIBC_PREREQ(2, 35)
int epoll_pwait2(int set, epoll_event* events, int count, const timespec* limit,
                 const sigset_t* mask) {
  sigset_t room;
  return waitAtMost(limit, PGSIM_ORIGIN(), [&](const timespec* left) {
    return PGSIM_NEXT(epoll_pwait2)(set, events, count, left, withoutNudge(mask, room));
  });
}
#endif

int pselect(int count, fd_set* readers, fd_set* writers, fd_set* errors, const timespec* limit,
            const sigset_t* mask) {
  return selectFrom(PGSIM_ORIGIN(), count, readers, writers, errors, limit, mask);
}

int select(int count, fd_set* readers, fd_set* writers, fd_set* errors, timeval* limit) {
  if (limit == nullptr || limit->tv_sec < 0 || limit->tv_usec < 0) {
    return despiteNudges(
        [&] { return PGSIM_NEXT(select)(count, readers, writers, errors, limit); });
  }
  const timespec time = timespecOf(nanosecondsOf({limit->tv_sec, 0}) + limit->tv_usec * 1000);
  const Nanoseconds deadline = simulatedNow() + nanosecondsOf(time);
  const int result = selectFrom(PGSIM_ORIGIN(), count, readers, writers, errors, &time, nullptr);
  const timespec left = timespecOf(result == 0 ? 0 : deadline - simulatedNow());
  *limit = {left.tv_sec, left.tv_nsec / 1000};
  return result;
}
}
