// Finds the elements that an operator's indices pick. Two streams may share a table, such as a
// cache, as long as they keep to different rows.
#pragma once

#include "core/device/stream.h"
#include "torch/operators/host_call.h"

namespace pgsim {

// How an operator picks from its first argument, by the operator that reads in the same way.
enum class Indexing { None, Rows, IndexSelect, Gather, Take, Advanced };

Indexing indexingOf(const c10::OperatorHandle& op);

// For each launch of the call on a stream. It copies the indices when the stream gets there, and
// works on them only if a race depends on it.
using SelectedFootprint = std::function<Footprint(Stream&)>;
SelectedFootprint selectedFootprint(Indexing indexing, const Stack& arguments);

}  // namespace pgsim
