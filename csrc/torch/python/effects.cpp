// What the effects that are written in Python need, and the effects that need the interpreter.
#include "core/faults/effects.h"

#include "core/device/host.h"
#include "core/faults/store_outage.h"
#include "torch/groups/hardware.h"
#include "torch/python/bindings.h"
#include "torch/python/fault_fields.h"

namespace pgsim {
namespace {

// Where a live tensor is: its address and its size in bytes.
using Victim = std::pair<uintptr_t, size_t>;

void breakDevice(const std::string& code, Timeout lostFor, std::optional<Victim> victim,
                 int otherwise) {
  Host& host = Host::instance();
  const DeviceError error = deviceErrorNamed(code);
  if (victim) {
    auto* base = reinterpret_cast<std::byte*>(victim->first);
    return host.device(host.memoryMap().find(base).value().device)
        .damage(error, {base, victim->second});
  }
  Device& device =
      host.mainDevice() ? *host.mainDevice() : host.device(otherwise % host.deviceCount());
  Host::eccErrorsOf(device) += error == DeviceError::Ecc;
  error == DeviceError::Lost ? Host::loseDevice(device, lostFor) : device.health().fail(error);
}

void bindEffects(py::module_& module) {
  Injector::instance().setEffect("stall", [](const Fault& fault, const void*) {
    std::optional<py::gil_scoped_acquire> gil;
    if (fault.holdsGil) {
      gil.emplace();
    }
    stall(fault);
  });
  module.def("set_effect", [](const std::string& kind, std::function<void(std::string)> effect) {
    Injector::instance().setEffect(
        kind, [effect](const Fault& fault, const void*) { effect(fault.json); });
  });
  using Confirm = std::function<void()>;
  module.def("set_worker_effect", [](std::function<void(std::string, Confirm)> effect) {
    Injector::instance().setEffect(Injector::kOnAWorker, [effect](const Fault& fault, const void*) {
      effect(fault.json, [receipt = fault.receipt] { receipt.confirm(); });
    });
  });
  module.def("break_device", &breakDevice, WithoutGil());
  module.def("corrupt", [](const at::Tensor& tensor, const py::dict& fields) {
    const Corruption corruption = faultFrom(fields).corruption.value();
    const py::gil_scoped_release withoutGil;
    corruptTensor(tensor, corruption);
  });
  module.def("release_holds", &releaseHoldsSoon);
  module.def("prepare_store_outage", &prepareStoreOutage);
}

const Bindings kEffectsBindings(bindEffects);

}  // namespace
}  // namespace pgsim
