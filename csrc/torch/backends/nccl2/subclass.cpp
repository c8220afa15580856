#include "torch/backends/nccl2/subclass.h"

#include <set>
#include <torch/csrc/distributed/c10d/FlightRecorder.hpp>

#include "torch/backends/nccl2/interception.h"
#include "torch/backends/nccl2/waits.h"
#include "torch/devices/cuda/stream_hold.h"
#include "torch/groups/accelerator.h"
#include "torch/groups/dumps.h"

namespace pgsim {
namespace nccl2 {

using Stock = c10d::nccl2::ProcessGroupNCCL;
using WorkPointer = c10::intrusive_ptr<c10d::nccl2::WorkNCCL>;

struct PrivateMembers {
  cudaStream_t (Stock::*streamFor)(bool);
  void (Stock::*enqueue)(const WorkPointer&, cudaStream_t);
  void (Stock::*runAbortHooks)();
  const bool Stock::* blockingWait;
  const c10d::ErrorHandlingMode Stock::* errorHandling;
  c10::intrusive_ptr<Stock::Options> Stock::* options;
  std::atomic<bool> c10d::nccl2::NCCLEventPool::* isTimed;
};
PrivateMembers privateMembers();

// An explicit instantiation may name private members, and so can hand them to a friend function.
template <auto... kMembers>
struct Reveal {
  friend PrivateMembers privateMembers() { return {kMembers...}; }
};
template struct Reveal<&Stock::getOperationStream, &Stock::enqueueWork, &Stock::runAbortHooks,
                       &Stock::blocking_wait_, &Stock::async_error_handling_, &Stock::options_c10d_,
                       &c10d::nccl2::NCCLEventPool::timing_enabled_>;

}  // namespace nccl2

namespace {

using Simulated = SimulatedProcessGroupNCCL2;
using nccl2::privateMembers;

// The group whose newest work this thread is failing.
thread_local const Simulated* failingGroup = nullptr;

struct FailedComms {
  std::mutex mutex;  // Guards byGroup.
  std::map<const Simulated*, ncclComm_t> byGroup;
};

FailedComms& failedComms() {
  static auto& comms = *new FailedComms;
  return comms;
}

void forgetFailedComm(const Simulated* group) {
  const std::lock_guard lock(failedComms().mutex);
  failedComms().byGroup.erase(group);
}

// torch words its exception from the library's answer.
ncclResult_t getAsyncError(ncclComm_t comm, ncclResult_t* state) {
  static const auto original =
      reinterpret_cast<decltype(&getAsyncError)>(dlsym(RTLD_DEFAULT, "ncclCommGetAsyncError"));
  const ncclResult_t result = original(comm, state);
  const std::lock_guard lock(failedComms().mutex);
  for (const auto& [group, failed] : failedComms().byGroup) {
    *state = failed == comm ? ncclRemoteError : *state;
  }
  return result;
}

}  // namespace

Simulated::SimulatedProcessGroupNCCL2(c10::intrusive_ptr<c10d::Store> store, int rank, int size,
                                      c10::intrusive_ptr<Options> options, GroupSettings settings)
    : Stock(std::move(store), rank, size, options),
      Switches(*this, "NCCL"),
      survivesTermination_(settings.survivesTermination) {
  const auto& globalRanks = options->global_ranks_in_group;
  accelerator::installDumpWriter(globalRanks.empty() ? rank
                                                     : static_cast<int>(globalRanks.at(rank)));
  interceptOnce();
  // Nothing has read it yet: the watchdog starts with the communicator.
  bool& blockingWait = const_cast<bool&>(this->*privateMembers().blockingWait);
  blockingWait = settings.blockingWait.value_or(blockingWait);
}

Simulated::~SimulatedProcessGroupNCCL2() {
  releaseGroup();
  stopWatchdog();  // It calls this object's functions.
  forgetFailedComm(this);
}

void Simulated::enqueue(Stock& group, const nccl2::WorkPointer& work, cudaStream_t stream) {
  nccl2::showWaitsFor(work);
  if (auto* own = dynamic_cast<Simulated*>(&group)) {
    own->failIfAsked(*work);
  }
  stockEnqueue(group, work, stream);
}

// As the library loads, since stock groups need it too.
const Simulated::Enqueue Simulated::stockEnqueue =
    nccl2::intercept(privateMembers().enqueue, enqueue);

void Simulated::interceptOnce() {
  static const auto own = [](Stock& group) { return dynamic_cast<Simulated*>(&group); };

  static cudaStream_t (*const streamFor)(Stock&, bool) = nccl2::intercept(
      privateMembers().streamFor, +[](Stock& group, bool isAsync) {
        const cudaStream_t stream = streamFor(group, isAsync);
        if (own(group) != nullptr) {
          if (const SimulatedFailure failure = own(group)->currentFailure(); failure.holdsWork()) {
            holdStream(stream, failure.timeoutEnds);
          }
        }
        return stream;
      });

  // An abort waits for the device, so it has to free what is held.
  static void (*const abortComm)(Stock&) = nccl2::intercept<Stock>(
      &Simulated::abortNcclComm, +[](Stock& group) {
        if (own(group) != nullptr) {
          own(group)->resetTimeout();
          forgetFailedComm(own(group));
        }
        abortComm(group);
      });

  static void (*const endProcess)(Stock&, const std::string&) = nccl2::intercept<Stock>(
      &Simulated::abortProcess, +[](Stock& group, const std::string& reason) {
        if (own(group) == nullptr || !own(group)->spareProcess(reason)) {
          endProcess(group, reason);
        }
      });

  [[maybe_unused]] static const int once =
      pgsim_rebind_function("ncclCommGetAsyncError", reinterpret_cast<void*>(getAsyncError));
}

// A work takes its group's error at its first check and keeps it, so no other work is touched.
void Simulated::failIfAsked(c10d::Work& work) {
  if (currentFailure().error) {
    failingGroup = this;
    work.isCompleted();
    failingGroup = nullptr;
    const std::lock_guard lock(failedComms().mutex);
    failedComms().byGroup[this] = reinterpret_cast<ncclComm_t>(getCommPtr());
  }
}

c10d::ErrorType Simulated::getError() {
  return failingGroup == this ? c10d::ErrorType::COMM_ERROR : Stock::getError();
}

bool Simulated::spareProcess(const std::string& reason) {
  using namespace c10d;  // For the names in the macro.
  if (!SHOULD_TEAR_DOWN(this->*privateMembers().errorHandling) ||
      (this->*privateMembers().options)->enable_reconfigure) {
    return true;
  }
  // The watchdog of a process that is spared comes back each second.
  if (survivesTermination_ && !termination()) {
    (this->*privateMembers().runAbortHooks)();
    recordTermination(reason);
  }
  return survivesTermination_;
}

bool Simulated::collectivesTimingEnabled() const {
  return (*getEventPool()).*privateMembers().isTimed;
}

bool Simulated::dumpDebugInfo() {
  return c10d::try_dump_fr_trace_file(/*includeCollectives=*/true, /*includeStackTraces=*/true,
                                      /*onlyActive=*/false, getBackendName());
}

void Simulated::shutdown() {
  releaseDumps(static_cast<c10d::Backend*>(this));
  Stock::shutdown();
  resetTimeout();
}

void Simulated::abort() {
  releaseDumps(static_cast<c10d::Backend*>(this));
  resetTimeout();
  Stock::abort();
}

}  // namespace pgsim
