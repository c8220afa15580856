#include "torch/groups/dumps.h"

#include <memory>
#include <vector>

#include "core/base/latch.h"

namespace pgsim {
namespace {

struct DumpStall {
  const void* owner;
  Timeout duration;
  std::shared_ptr<Latch> ends;
  Receipt receipt;
};

struct DumpState {
  std::mutex mutex;  // Guards both.
  std::vector<DumpStall> stalls;
  std::optional<std::string> lastDump;
};

DumpState& dumpState() {
  static auto& state = *new DumpState;
  return state;
}

template <class Predicate>
void releaseStalls(Predicate selected) {
  const std::lock_guard lock(dumpState().mutex);
  for (const DumpStall& stall : dumpState().stalls) {
    if (selected(stall)) {
      stall.ends->open();
    }
  }
  std::erase_if(dumpState().stalls, selected);
}

}  // namespace

void writeDump(const std::string& trace, const std::function<void()>& write) {
  std::unique_lock lock(dumpState().mutex);
  const std::vector<DumpStall> stalls = dumpState().stalls;
  lock.unlock();
  for (const DumpStall& stall : stalls) {
    stall.receipt.confirm();
    stall.ends->wait(stall.duration);
    stall.ends->open();
  }
  write();
  lock.lock();
  dumpState().lastDump = trace;
}

void stallDumps(const void* owner, Timeout duration, Receipt receipt) {
  const std::lock_guard lock(dumpState().mutex);
  dumpState().stalls.push_back({owner, duration, std::make_shared<Latch>(), std::move(receipt)});
}

void releaseDumps(const void* owner) {
  releaseStalls([owner](const DumpStall& stall) { return stall.owner == owner; });
}

void releaseAllDumps() {
  releaseStalls([](const DumpStall&) { return true; });
}

std::optional<std::string> lastDump() {
  const std::lock_guard lock(dumpState().mutex);
  return dumpState().lastDump;
}

}  // namespace pgsim
