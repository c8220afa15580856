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
    if (fault.kind.acts != FaultKind::Acts::InCall) {
      continue;
    }
    // With no duration the call is held for ever, as one that has failed is.
    effects.push_back({.holdFor = fault.corruption ? Duration::zero() : fault.duration,
                       .error = fault.error,
                       .message = fault.error == CommError::None ? "" : describeCommError(fault),
                       .corruption = fault.corruption,
                       .receipt = fault.receipt});
  }
  return effects;
}

}  // namespace pgsim
