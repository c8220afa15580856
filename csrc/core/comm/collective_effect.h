// The one account of what a fault does to a collective. The stand-ins, Gloo and hardware each say
// only how to report an error, how to wait and how to reach the data.
#pragma once

#include "core/base/clock.h"
#include "core/base/receipt.h"
#include "core/numerics/corruption.h"
#include "core/record/job.h"
#include "core/transport/comm_error.h"

namespace pgsim {

// A collective is obstructed by each of its effects in turn. Then its input is damaged, its data
// moves, and its output is damaged.
struct CollectiveEffect {
  Timeout holdFor = Duration::zero();
  CommError error = CommError::None;
  std::string message{};
  std::optional<Corruption> corruption{};
  Receipt receipt{};

  // Reports the error, if any, with `fail(CommFailure)`, and then calls `hold(Timeout)`. Returns
  // what that does: whether the collective may go on.
  template <class Fail, class Hold>
  bool obstruct(Job& job, Fail fail, Hold hold) const {
    if (corruption) {
      return true;
    }
    receipt.confirm();
    if (error != CommError::None) {
      job.log(events::kCommFailed, message);
      fail(CommFailure(error, message));
    }
    return hold(holdFor);
  }

  bool damages(Corruption::In side) const { return corruption && corruption->in == side; }

  // Calls `change(Corruption)` if it damages that side.
  template <class Change>
  void damage(Corruption::In side, Change change) const {
    if (damages(side)) {
      change(*corruption);
      receipt.confirm();
    }
  }
};

}  // namespace pgsim
