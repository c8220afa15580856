#pragma once

#include "core/collectives.h"
#include "core/fault.h"
#include "core/trace.h"
#include "core/transfers.h"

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
    Corruption corruption;
  };
  std::vector<Damage> damage{};

  // One library call, and the run of `collectives` that is its own.
  struct Part {
    TracedCall call;
    size_t first;
    size_t count;
  };
  std::vector<Part> parts{};

  // Turns `effect` into part of this call, made by `rank` of `size`. False if it is a corruption
  // and the call has no data for it.
  bool take(const CollectiveEffect& effect, int rank, int size);
  void append(Batch call);
  void applyDamage(Corruption::In side) const;

  // Makes all of this batch a part of `call`.
  void traceAs(const TracedCall& call);
  // These two tell the trace about the values that `rank` of `size` gives and gets.
  void inspectInputs(int rank, int size) const;
  void inspectOutputs(int rank, int size) const;
};

}  // namespace pgsim
