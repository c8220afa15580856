#pragma once

#include "core/comm/bootstrap.h"
#include "core/comm/collective_effect.h"
#include "core/comm/collectives.h"
#include "core/comm/transfers.h"
#include "core/order/access.h"
#include "core/record/trace.h"

namespace pgsim {

// Calls that go to the device together: the collectives in order, then all the transfers at once.
struct Batch {
  std::vector<Collective> collectives;
  std::vector<Transfer> transfers;
  std::vector<CollectiveEffect> effects;

  struct Buffer {
    void* data;
    size_t count;
    DataType type;
  };
  struct Damage {
    Buffer buffer;
    CollectiveEffect effect;
    TracedCall traced{};
  };
  std::vector<Damage> damage{};
  std::vector<TracedCall> parts{};        // One for each library call.
  std::vector<Connection> connections{};  // Those that it needs and that are not yet made.
  std::shared_ptr<Latch> launched{};

  struct Use {
    Origin origin;
    std::vector<Access> accesses;
  };
  std::vector<Use> uses{};  // One for each library call, for the race checker.

  // Turns `effect` into part of this call, made by `rank` of `size`. False if it is a corruption
  // and the call has no data for it.
  bool take(const CollectiveEffect& effect, int rank, int size);
  void append(Batch call);
  void applyDamage(Corruption::In side) const;

  // Makes all of this batch a part of `call`.
  void traceAs(const TracedCall& call);
  // Lists the memory that all of this batch uses on `rank` of `size`.
  void noteUse(const Origin& origin, int rank, int size);
};

}  // namespace pgsim
