#include <torch_npu/csrc/core/npu/NPUFunctions.h>

#include "cann/context.h"
#include "torch/bindings.h"
#include "torch/hccl_backend.h"

namespace pgsim {
namespace {

// Where a live tensor is: its device's ordinal, its address and its size in bytes.
using Victim = std::tuple<int, uintptr_t, size_t>;
using FindVictim = std::function<std::optional<Victim>()>;

void applyDeviceFault(const Fault& fault, const FindVictim& findVictim) {
  const DeviceError error = fault.kind == FaultKind::Uce ? DeviceError::Uce : fault.deviceError;
  if (error != DeviceError::Uce && error != DeviceError::Ecc) {
    return cann::breakDevice(*cann::deviceAt(c10_npu::current_device()), error);
  }
  if (const std::optional<Victim> victim = findVictim()) {
    const auto [ordinal, address, bytes] = *victim;
    return cann::breakDevice(*cann::deviceAt(ordinal), error, reinterpret_cast<void*>(address),
                             bytes);
  }
  Job::instance().log(
      "error",
      {{"message",
        "a memory error found no live NPU memory to damage; give the fault a step or an op"}});
}

void installDeviceFaults(const FindVictim& findVictim) {
  for (const FaultKind kind : {FaultKind::Uce, FaultKind::DeviceError}) {
    Injector::instance().setEffect(kind, [findVictim](const Fault& fault, const void*) {
      applyDeviceFault(fault, findVictim);
    });
  }
}

}  // namespace
}  // namespace pgsim

PYBIND11_MODULE(pgsim_torch, module) {
  pgsim::bindExtension<pgsim::SimulatedProcessGroupHCCL, c10d_npu::ProcessGroupHCCL>(
      module, "SimulatedProcessGroupHCCL");
  module.def("install_device_faults", &pgsim::installDeviceFaults);
}
