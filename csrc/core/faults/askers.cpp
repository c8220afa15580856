#include "core/faults/askers.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

#include "core/base/descriptor.h"
#include "core/faults/injector.h"

namespace pgsim {
namespace {

// The process that has come to a moment, and on which a fault of its thread acts.
class Asker {
 public:
  virtual ~Asker() = default;
  virtual bool isWorker() const = 0;
  virtual void tear() = 0;
  virtual void suffer(const Fault& fault) = 0;
};

class TheRank : public Asker {
 public:
  explicit TheRank(Tear tear) : tear_(tear) {}
  bool isWorker() const override { return false; }
  void tear() override { tear_(); }
  void suffer(const Fault& fault) override { Injector::instance().apply(fault, nullptr); }

 private:
  const Tear tear_;
};

class Worker : public Asker {
 public:
  explicit Worker(int connection) : connection_(connection) {}
  bool isWorker() const override { return true; }
  void tear() override { carryOut({.kind = Order::Kind::Tear}); }

  void suffer(const Fault& fault) override {
    using enum FaultKind::Then;
    if (fault.kind.isJobWide() || fault.kind.then == GoesOn) {
      return Injector::instance().apply(fault, nullptr);
    }
    fault.receipt.confirm();
    if (fault.kind.then == Blocks) {
      carryOut({Order::Kind::Stall, fault.duration ? fault.duration->count() : -1});
    } else if (fault.kind.then == IsKilled) {
      carryOut({Order::Kind::Signal, fault.signal});
    } else if (fault.kind.then == Exits) {
      carryOut({Order::Kind::Exit, fault.exitCode});
    } else {
      Order order{.kind = Order::Kind::Raise};
      fault.message.copy(order.message, sizeof order.message - 1);
      carryOut(order);
    }
  }

  template <class Message>
  bool receive(Message& message) {
    ssize_t size = 0;
    while ((size = recv(connection_.get(), &message, sizeof message, 0)) < 0 && errno == EINTR) {
    }
    return size == sizeof message;
  }

  // Returns when the process has done it, has hung up or has died.
  void carryOut(Order order) {
    send(connection_.get(), &order, sizeof order, MSG_NOSIGNAL);
    receive(order);
  }

 private:
  const Descriptor connection_;
};

// A signal that can be caught lets the kernel finish the write.
bool diesAtOnce(const Fault& fault) {
  return fault.kind.then == FaultKind::Then::Exits ||
         (fault.kind.then == FaultKind::Then::IsKilled && fault.signal == SIGKILL);
}

Verdict answer(const Question& question, Asker& asker) {
  Injector& injector = Injector::instance();
  Moment moment{.trigger = Trigger::Call, .call = question.subject, .inWorker = asker.isWorker()};
  if (question.isAboutAFile) {
    moment = {.trigger = Trigger::File, .file = &question, .inWorker = asker.isWorker()};
  }
  Verdict verdict{.error = injector.lastingErrorAt(moment)};
  bool isTorn = false;
  for (const Fault& fault : injector.reach(moment)) {
    if (fault.fileError != 0) {
      fault.receipt.confirm();
      injector.startLastingError(fault);
      verdict = {fault.fileError, fault.fileError == ENOSPC || fault.fileError == EDQUOT};
      continue;
    }
    if (diesAtOnce(fault) && !std::exchange(isTorn, true)) {
      asker.tear();
    }
    const bool holds = question.isAboutAFile && fault.kind.then == FaultKind::Then::Blocks;
    if (holds) {
      Job::instance().log(events::kFileHeld, nameOf(question.op), question.subject,
                          fault.duration ? fault.duration->count() : -1);
    }
    asker.suffer(fault);
  }
  if (verdict.error != 0 && injector.isNewFileError(question, verdict.error)) {
    Job::instance().log(events::kFileFailed, nameOf(question.op), question.subject, verdict.error);
  }
  return verdict;
}

// An exception cannot cross libc's interface, or leave a thread.
Verdict answerSafely(const Question& question, Asker& asker) {
  try {
    return answer(question, asker);
  } catch (const std::exception& error) {
    Job::instance().log(events::kError, error.what());
    return {};
  }
}

void serve(int connection) {
  Worker worker(connection);
  const auto question = std::make_unique<Question>();
  if (peerOf(connection).uid == geteuid() && worker.receive(*question)) {
    worker.carryOut({.verdict = answerSafely(*question, worker)});
  }
}

int door = -1;

}  // namespace

void enterCallInWorker(const std::string& name) {
  static const auto ask =
      reinterpret_cast<void (*)(const Question*, Order*)>(dlsym(RTLD_DEFAULT, "pgsim_ask_rank"));
  const auto question = std::make_unique<Question>();
  name.copy(question->subject, sizeof question->subject - 1);
  Order last;
  if (ask != nullptr) {
    ask(question.get(), &last);
  }
  if (last.kind == Order::Kind::Raise) {
    throw std::runtime_error(last.message);
  }
}

}  // namespace pgsim

pgsim::Verdict pgsim_answer_file_call(const pgsim::Question* question, pgsim::Tear tear) {
  pgsim::TheRank rank(tear);
  return pgsim::answerSafely(*question, rank);
}

bool pgsim_answer_children(unsigned long long token) {
  using namespace pgsim;
  // A fork that kept the socket would leave its own questions unanswered once the rank is dead.
  [[maybe_unused]] static const int once =
      pthread_atfork(nullptr, nullptr, [] { close(std::exchange(door, -1)); });
  door = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  const sockaddr_un address = doorOf(getpid(), token);
  if (bind(door, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      listen(door, SOMAXCONN) != 0) {
    return false;
  }
  std::thread([listener = door] {
    pthread_setname_np(pthread_self(), "pgsim_door");
    while (true) {
      if (const int connection = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
          connection >= 0) {
        std::thread(serve, connection).detach();
      } else if (errno != EINTR && errno != ECONNABORTED) {
        return Job::instance().log(events::kError, "a rank could not answer a process under it");
      }
    }
  }).detach();
  return true;
}
