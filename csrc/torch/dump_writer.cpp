#include "torch/dump_writer.h"

#include <filesystem>
#include <torch/csrc/distributed/c10d/FlightRecorder.hpp>

#include "core/latch.h"

namespace pgsim {
namespace {

struct DumpStall {
  const void* owner;
  Timeout duration;
  std::shared_ptr<Latch> ends;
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

// torch's rule for the default writer, which it gives no way to extend.
std::string dumpFilePrefix() {
  std::string prefix =
      c10d::getCvarString({"TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE"}, "");
  if (prefix.empty()) {
    const std::string homeCache = c10d::getCvarString({"HOME"}, "/tmp") + "/.cache";
    const std::string folder =
        c10d::getCvarString({"XDG_CACHE_HOME"}, homeCache.c_str()) + "/torch";
    std::error_code reportedByTheWrite;
    std::filesystem::create_directories(folder, reportedByTheWrite);
    prefix = folder + "/comm_lib_trace_rank_";
  }
  return prefix;
}

class StallingDumpWriter final : public c10d::DebugInfoWriter {
 public:
  explicit StallingDumpWriter(int rank) : DebugInfoWriter("", rank) {}

  std::string getWriterTarget() override { return dumpFilePrefix() + std::to_string(rank_); }

  void write(const std::string& trace) override {
    std::unique_lock lock(dumpState().mutex);
    const std::vector<DumpStall> stalls = dumpState().stalls;
    lock.unlock();
    for (const DumpStall& stall : stalls) {
      stall.ends->wait(stall.duration);
      stall.ends->open();
    }
    filename_ = getWriterTarget();
    DebugInfoWriter::write(trace);
    lock.lock();
    dumpState().lastDump = trace;
  }
};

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

void installDumpWriter(int rank) {
  static std::once_flag once;
  std::call_once(once, [rank] {
    c10d::DebugInfoWriter::registerWriter(std::make_unique<StallingDumpWriter>(rank));
  });
}

void stallDumps(const void* owner, Timeout duration) {
  const std::lock_guard lock(dumpState().mutex);
  dumpState().stalls.push_back({owner, duration, std::make_shared<Latch>()});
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
