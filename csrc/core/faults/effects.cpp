#include "core/faults/effects.h"

#include <unistd.h>

#include "core/device/host.h"
#include "core/faults/store_outage.h"
#include "core/transport/network.h"

namespace pgsim {

void stall(const Fault& fault) { Latch().wait(fault.duration); }

void installCoreEffects(Injector& injector) {
  const auto set = [&](FaultKind kind, void (*effect)(const Fault&)) {
    injector.setEffect(kind, [effect](const Fault& fault, const void*) { effect(fault); });
  };
  set(FaultKind::Stall, stall);
  set(FaultKind::Exit, [](const Fault& fault) { _exit(fault.exitCode); });
  set(FaultKind::Raise, [](const Fault& fault) { throw std::runtime_error(fault.message); });
  set(FaultKind::Kill, [](const Fault& fault) {
    if (fault.duration) {
      Host::instance().keepDevicesInUseBusy(*fault.duration);
    }
    kill(getpid(), fault.signal);
  });
  set(FaultKind::LinkDown, [](const Fault& fault) {
    Link(Job::instance(), fault.between.at(0), fault.between.at(1))
        .cut(fault.duration, fault.detect);
  });
  set(FaultKind::StoreDown, [](const Fault& fault) { takeStoreDown(fault.duration); });
}

}  // namespace pgsim
