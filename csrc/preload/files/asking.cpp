#include "preload/files/asking.h"

#include <unistd.h>

#include <csignal>
#include <cstring>

#include "preload/time/timed_wait.h"

namespace pgsim::preload {
namespace {

template <class Call>
bool movesAll(size_t bytes, Call call) {
  ssize_t moved = 0;
  while ((moved = call()) < 0 && errno == EINTR) {
  }
  return moved == static_cast<ssize_t>(bytes);
}

// As in a rank, a signal's handler does not end it.
void stallFor(Nanoseconds duration) {
  while (duration < 0) {
    pause();
  }
  for (timespec left = timespecOf(duration); nanosleep(&left, &left) != 0;) {
  }
}

// Returns the last order, which is left to the caller. With the rank gone, no fault fires.
Order askRank(const Question& question, Tear tear) {
  const int door = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  const sockaddr_un address = doorOf(watch().rank, watch().token);
  const auto tell = [&](const auto& what) {
    return movesAll(sizeof what, [&] { return send(door, &what, sizeof what, MSG_NOSIGNAL); });
  };
  const auto knock = [&] {
    return connect(door, reinterpret_cast<const sockaddr*>(&address), sizeof address);
  };
  Order last, order;
  bool isHeard = movesAll(0, knock) && peerOf(door).pid == watch().rank && tell(question);
  while (isHeard && movesAll(sizeof order, [&] { return recv(door, &order, sizeof order, 0); })) {
    if (order.kind == Order::Kind::Tear) {
      tear();
    } else if (order.kind == Order::Kind::Signal) {
      kill(getpid(), order.value);
    } else if (order.kind == Order::Kind::Exit) {
      _exit(order.value);
    } else if (order.kind == Order::Kind::Stall) {
      stallFor(order.value);
    } else {
      last = order;
      break;
    }
    isHeard = tell(order);
  }
  close(door);
  return last;
}

}  // namespace

Verdict ask(FileOp op, const Subject& subject, bool changesStorage, Tear tear,
            const Subject* target) {
  if (!watch().asks(op)) {
    return {};
  }
  const OwnCalls own;
  const int savedErrno = errno;
  Question question{true, op, changesStorage, subject.isInStorage(), {}, {}};
  std::strcpy(question.subject, subject.path());
  if (target != nullptr) {
    std::strcpy(question.newPath, target->path());
    question.isInStorage |= target->isInStorage();
  }
  const bool isRank = watch().hook != nullptr && getpid() == watch().rank;
  const Verdict verdict = isRank ? watch().hook(&question, tear) : askRank(question, tear).verdict;
  errno = savedErrno;
  return verdict;
}

}  // namespace pgsim::preload

// For the core, in a process under a rank.
extern "C" void pgsim_ask_rank(const pgsim::Question* question, pgsim::Order* last) {
  using namespace pgsim::preload;
  const OwnCalls own;
  if (watch().level != Watch::kOff && getpid() != watch().rank) {
    *last = askRank(*question, {});
  }
}
