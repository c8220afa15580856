// Faults in Gloo. The wheels ship no Gloo headers, so there is no subclass: a call is held back or
// failed on its way to the stock group.
#pragma once

#include "core/comm/collective_effect.h"
#include "torch/groups/collective_call.h"
#include "torch/groups/switches.h"

namespace pgsim {

// The switches of a hands-on group.
class GlooSwitches : public Switches {
 public:
  explicit GlooSwitches(c10::intrusive_ptr<c10d::Backend> group);
  ~GlooSwitches();

  // Empty if the group has none.
  static SimulatedFailure failureOf(const c10d::Backend& group);

 private:
  const c10::intrusive_ptr<c10d::Backend> group_;
};

// From now on a call whose ranks span a cut link waits for it.
void routeGlooOverHosts(int hosts, int worldSize);

void runOnGloo(CollectiveCall& call, c10d::Backend& backend,
               const std::vector<CollectiveEffect>& effects, const TracedCall& traced);

}  // namespace pgsim
