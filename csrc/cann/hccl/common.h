// State and helpers that the HCCL interface's files share.
#pragma once

#include <hccl/hccl.h>

#include "cann/context/context.h"
#include "core/base/clock.h"
#include "core/comm/communicator.h"

namespace pgsim::hccl {

// What an HcclComm points at. Handles are never freed: torch_npu's task queue may still hold one
// that has been destroyed.
class Comm {
 public:
  Comm(std::shared_ptr<Communicator> core, std::string name)
      : name(std::move(name)), core_(std::move(core)) {}

  // Throws CommFailure once it has been destroyed.
  std::shared_ptr<Communicator> core();
  std::shared_ptr<Communicator> takeCore();

  // A stop suspends every communicator of the device, idle or not, until it is resumed
  // (ProcessTaskAbortHandleCallback and HcclCommunicator::Suspend, in hcomm).
  bool isSuspended() { return core()->device().health().interruptions() != interruptionsSeen_; }
  void resume();

  const std::string name;
  // False if one thread calls for all the ranks, and so could not wait for them.
  bool connectsAtFirstUse = true;

 private:
  std::mutex mutex_;  // Guards core_.
  std::shared_ptr<Communicator> core_;
  std::atomic<uint64_t> interruptionsSeen_{core_->device().health().interruptions()};
};

// A call or a setting that HCCL refuses, with the code of its error report.
struct Refusal {
  HcclResult result;
  const char* code;
  std::string text;
};

// From the job's variables. These two throw Refusal. `config` may be null.
Rules rulesOfJob(const HcclCommConfig* config);
size_t bufferBytesOf(const HcclCommConfig* config);

Comm& commOf(HcclComm handle);

// Keeps the failure's text for aclGetRecentErrMsg, and returns its code.
HcclResult report(const CommFailure& failure);

// After a failed call, torch_npu empties its task queue before it notes the error, and a
// synchronize in between passes (Repository::ReadQueue). This lets one begin to wait first.
constexpr std::chrono::milliseconds kTimeToFail{50};

// Runs the body of an API call, which may throw CommFailure or Refusal.
template <class Body>
HcclResult guarded(Body body) {
  HcclResult result;
  try {
    result = body();
  } catch (const CommFailure& failure) {
    result = report(failure);
  } catch (const Refusal& refusal) {
    cann::withMessage(refusal.result, cann::errorReport(refusal.code, refusal.text));
    result = refusal.result;
  }
  if (result != HCCL_SUCCESS) {
    Clock::sleepFor(kTimeToFail);
  }
  return result;
}

}  // namespace pgsim::hccl
