// State and helpers that the HCCL interface's files share.
#pragma once

#include <hccl/hccl.h>

#include "cann/context/context.h"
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
  std::shared_ptr<Communicator> replaceCore(std::shared_ptr<Communicator> core);

  const std::string name;
  std::atomic<bool> hasLinks{false};

 private:
  std::mutex mutex_;  // Guards core_.
  std::shared_ptr<Communicator> core_;
};

Comm& commOf(HcclComm handle);

// Keeps the failure's text for aclGetRecentErrMsg, and returns its code.
HcclResult report(const CommFailure& failure);

// Runs the body of an API call, which may throw CommFailure.
template <class Body>
HcclResult guarded(Body body) {
  try {
    return body();
  } catch (const CommFailure& failure) {
    return report(failure);
  }
}

}  // namespace pgsim::hccl
