// Finds the elements that an operator's indices pick. Two streams may share a table, such as a
// cache, as long as they keep to different rows.
#pragma once

#include "core/device/stream.h"
#include "torch/operators/host_call.h"

namespace pgsim {

// How an operator picks from its first argument, by the operator that reads in the same way.
enum class Indexing { None, Rows, IndexSelect, Gather, Take, Advanced };

Indexing indexingOf(const c10::OperatorHandle& op);

// It copies the indices when `stream` gets here, and works on them only if a race depends on it.
Footprint selectedFootprint(Indexing indexing, const Stack& arguments, Stream& stream);

}  // namespace pgsim
