// Tells the race checker what a device's operator reads and writes.
#pragma once

#include "core/device/stream.h"
#include "torch/operators/selection.h"

namespace pgsim {

using When = bool (*)(const Stack& arguments);

// Whether the device's own kernel reads a size or a value back. Null if it never does.
When readsBack(const c10::OperatorHandle& op);

Access::Mode modeOf(const c10::Argument& argument);

// So that a report calls it what the job can print.
void nameStream(Stream& stream, c10::StreamId id);

// For an entry of either vendor's allocator trace.
template <class TraceEntry>
void noteAllocatorAction(const TraceEntry& entry, c10::function_ref<Stream&()> owner) {
  const auto block = ByteRange::at(reinterpret_cast<const void*>(entry.addr_), entry.size_);
  if (entry.action_ == TraceEntry::FREE_REQUESTED) {
    RaceChecker::instance().startFreeing(block);
  } else if (entry.action_ == TraceEntry::FREE_COMPLETED) {
    RaceChecker::instance().finishFreeing(block, owner().timeline());
  }
}

// Those of one call. It holds no tensor.
struct CallAccesses {
  Origin origin;
  c10::SmallVector<Access, 8> accesses{};
  SelectedFootprint selected{};  // If it is set, the first access takes its footprint from it.

  void launch(Stream& stream);
};

class OperatorAccesses {
 public:
  // `alwaysWaits` is for an operator that makes the host wait, though `readsBack` does not say so.
  OperatorAccesses(const c10::OperatorHandle& op, bool alwaysWaits);

  bool makesHostWait(const Stack& arguments) const;
  // These two are for an operator that has run, or been queued or captured.
  CallAccesses of(const Stack& arguments, const Stack& results) const;
  void note(Stream& stream, const Stack& arguments, const Stack& results) const;

 private:
  Access::Mode modeAt(size_t index, const Stack& arguments) const;

  const char* const name_;
  const When readsBack_;
  const bool alwaysWaits_;
  const Indexing indexing_;
  std::vector<Access::Mode> modes_;  // By argument.
  std::vector<size_t> newResults_;
  // Batch norm updates its running statistics, though its schema does not say so.
  std::optional<size_t> runningMeanIndex_;
};

}  // namespace pgsim
