#include "core/faults/fault.h"

namespace pgsim {

std::string describeCommError(const Fault& fault) {
  if (!fault.message.empty()) {
    return fault.message;
  }
  switch (fault.error) {
    case CommError::Remote:
      return "Connection closed by remote peer (injected by pgsim)";
    case CommError::System:
      return "A system call failed (injected by pgsim)";
    default:
      return "An internal check failed (injected by pgsim)";
  }
}

std::vector<CollectiveEffect> effectsOnDevice(const std::vector<Fault>& faults) {
  std::vector<CollectiveEffect> effects;
  for (const Fault& fault : faults) {
    switch (fault.kind) {
      case FaultKind::Hang:
      case FaultKind::Slow:
        effects.push_back({.holdFor = fault.duration, .receipt = fault.receipt});
        break;
      case FaultKind::CommError:
        effects.push_back({std::nullopt, fault.error, describeCommError(fault), {}, fault.receipt});
        break;
      case FaultKind::Corrupt:
        effects.push_back({.corruption = fault.corruption, .receipt = fault.receipt});
        break;
      default:
        break;
    }
  }
  return effects;
}

}  // namespace pgsim
