#include "core/faults/effects.h"

#include <unistd.h>

#include "core/device/host.h"
#include "core/faults/store_outage.h"
#include "core/transport/network.h"
#include "core/transport/rules.h"

namespace pgsim {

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
  set("store_down", [](const Fault& fault) { takeStoreDown(fault.duration); });
}

}  // namespace pgsim
