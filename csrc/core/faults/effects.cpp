#include "core/faults/effects.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/device/host.h"
#include "core/faults/store_outage.h"
#include "core/transport/network.h"
#include "core/transport/rules.h"

namespace pgsim {

namespace {

// The signals that it sends find this thread in native code, so no handler of Python's runs inside
// pgsim's own.
void runHelper(const Fault& fault) {
  std::vector<std::string> words = fault.helper;
  words.push_back(fault.json);
  std::vector<char*> arguments;
  for (std::string& word : words) {
    arguments.push_back(word.data());
  }
  arguments.push_back(nullptr);
  posix_spawnattr_t ownSession;
  posix_spawnattr_init(&ownSession);
  posix_spawnattr_setflags(&ownSession, POSIX_SPAWN_SETSID);
  pid_t helper = 0;
  int status = posix_spawn(&helper, arguments[0], nullptr, &ownSession, arguments.data(), environ);
  posix_spawnattr_destroy(&ownSession);
  while (status == 0 && waitpid(helper, &status, 0) < 0 && errno == EINTR) {
  }
  if (status != 0) {
    Job::instance().log(events::kError,
                        "the process that carries out " + fault.kind.name + " failed");
  }
}

}  // namespace

void stall(const Fault& fault) { Latch().wait(fault.duration); }

void installCoreEffects(Injector& injector) {
  const auto set = [&](const char* kind, void (*effect)(const Fault&)) {
    injector.setEffect(kind, [effect](const Fault& fault, const void*) { effect(fault); });
  };
  set("stall", stall);
  set("exit", [](const Fault& fault) { _exit(fault.exitCode); });
  set("raise", [](const Fault& fault) { throw std::runtime_error(fault.message); });
  set("kill", [](const Fault& fault) {
    if (fault.duration) {
      Host::instance().keepDevicesInUseBusy(*fault.duration);
    }
    kill(getpid(), fault.signal);
  });
  set("link_down", [](const Fault& fault) {
    Link(Job::instance(), fault.between.at(0), fault.between.at(1))
        .cut(fault.duration, fault.detect, networkOfJob() == Network::Tcp);
  });
  set("preempt", runHelper);
  set("slow", [](const Fault& fault) { Stream::stretchAllWork(fault.stretch); });
  set("store_down", [](const Fault& fault) { takeStoreDown(fault.duration); });
}

}  // namespace pgsim
