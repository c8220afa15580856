// Making, querying, resuming and ending communicators, and HCCL's error reports.
#include <algorithm>
#include <cstring>
#include <future>
#include <utility>

#include "cann/hccl/common.h"
#include "core/faults/injector.h"

using namespace pgsim;
using namespace pgsim::cann;
using namespace pgsim::hccl;

namespace {

Comm* keep(std::shared_ptr<Communicator> core, std::string name) {
  static std::mutex mutex;
  static auto& comms = *new std::deque<Comm>;
  const std::lock_guard lock(mutex);
  return &comms.emplace_back(std::move(core), std::move(name));
}

HcclResult busyDevice() {
  withMessage(0, errorReport("EJ0001",
                             "Failed to initialize the HCCP process. Reason: Maybe the last "
                             "training process is running."));
  return HCCL_E_UNAVAIL;
}

}  // namespace

namespace pgsim::hccl {

std::shared_ptr<Communicator> Comm::core() {
  const std::lock_guard lock(mutex_);
  if (!core_) {
    throw CommFailure(CommError::InvalidArgument, "the communicator has been destroyed");
  }
  return core_;
}

std::shared_ptr<Communicator> Comm::takeCore() {
  const std::lock_guard lock(mutex_);
  return std::exchange(core_, nullptr);
}

// It is local: it waits for no peer, and keeps its links (HcclCommunicator::Resume, in hcomm).
void Comm::resume() {
  const auto stopped = core();
  stopped->resume();
  interruptionsSeen_ = stopped->device().health().interruptions();
}

Comm& commOf(HcclComm handle) {
  if (handle == nullptr) {
    throw CommFailure(CommError::InvalidArgument, "the communicator is null");
  }
  return *static_cast<Comm*>(handle);
}

HcclResult report(const CommFailure& failure) {
  const std::string text = failure.what();
  const auto as = [](HcclResult result, const std::string& message) {
    return static_cast<HcclResult>(withMessage(result, message));
  };
  // The texts follow hcomm's common/error_code/error_code.cc.
  switch (failure.code()) {
    case CommError::JoinTimeout:
      return as(HCCL_E_TIMEOUT, errorReport("EI0015",
                                            "Failed to collect cluster information of the "
                                            "communicator based on rootInfo detection. Reason: " +
                                                text + " (HCCL_CONNECT_TIMEOUT)."));
    case CommError::ConnectTimeout:
      return as(HCCL_E_TIMEOUT, errorReport("EI0006", "Getting socket times out. Reason: " + text +
                                                          " (HCCL_CONNECT_TIMEOUT)."));
    case CommError::LinkMismatch:
      return as(HCCL_E_PARA, errorReport("EI0005",
                                         "The arguments for collective communication are "
                                         "inconsistent between ranks: " +
                                             text));
    case CommError::BatchTimeout:
      return as(HCCL_E_TIMEOUT, text);
    case CommError::OutOfMemory:
      return as(HCCL_E_MEMORY, errorReport("EL0004", "Failed to allocate memory: " + text + "."));
    case CommError::Remote:
      return as(HCCL_E_REMOTE, text);
    case CommError::LinkDown:
    case CommError::Unanswered:
      return as(HCCL_E_REMOTE,
                errorReport("EI0013",
                            "An error CQE occurred during operator execution. Peer information: " +
                                text + "."));
    case CommError::System:
      return as(HCCL_E_SYSCALL, text);
    case CommError::Device:
      return as(HCCL_E_RUNTIME, text);
    case CommError::InvalidArgument:
    case CommError::InvalidUsage:
    case CommError::SharedDevice:
      return as(HCCL_E_PARA, text);
    default:
      return as(HCCL_E_INTERNAL, text);
  }
}

}  // namespace pgsim::hccl

extern "C" {

uint32_t HcclGetCommConfigCapability() { return HCCL_COMM_CONFIG_RESERVED; }

// Its one setting asks for deterministic reductions, which these always are.
HcclResult HcclSetConfig(HcclConfig, HcclConfigValue) { return HCCL_SUCCESS; }

HcclResult HcclGetRootInfo(HcclRootInfo* root) {
  return guarded([&] {
    if (Host::isBusy(currentDevice())) {
      return busyDevice();
    }
    const GroupId id = SharedFile::offer();
    *root = {};
    std::memcpy(root->internal, &id, sizeof id);
    return HCCL_SUCCESS;
  });
}

HcclResult HcclCommInitRootInfoConfig(uint32_t size, const HcclRootInfo* root, uint32_t rank,
                                      const HcclCommConfig* config, HcclComm* handle) {
  return guarded([&] {
    if (Host::isBusy(currentDevice())) {
      return busyDevice();
    }
    Injector::instance().reachCommInit();
    GroupId id;
    std::memcpy(&id, root->internal, sizeof id);
    const auto core = std::make_shared<Communicator>(currentDevice(), rulesOfJob(config));
    core->holdDeviceMemory(bufferBytesOf(config));
    core->join(id, static_cast<int>(size), static_cast<int>(rank));
    const bool named = config != nullptr && config->hcclCommName[0] != '\0';
    *handle = keep(core, named ? config->hcclCommName : "pgsim_" + std::to_string(id.nonce));
    return HCCL_SUCCESS;
  });
}

HcclResult HcclCommInitRootInfo(uint32_t size, const HcclRootInfo* root, uint32_t rank,
                                HcclComm* handle) {
  return HcclCommInitRootInfoConfig(size, root, rank, nullptr, handle);
}

// For DataParallel. Each member waits for the others as it joins, so each needs a thread.
HcclResult HcclCommInitAll(uint32_t size, int32_t* ordinals, HcclComm* handles) {
  if (!std::all_of(ordinals, ordinals + size, deviceAt)) {
    return report({CommError::InvalidArgument, "there is no such device"});
  }
  HcclRootInfo root;
  HcclResult result = HcclGetRootInfo(&root);
  std::vector<std::future<HcclResult>> joins;
  for (uint32_t rank = 0; rank < size && result == HCCL_SUCCESS; ++rank) {
    joins.push_back(std::async(std::launch::async, [&, rank] {
      currentOrdinal() = ordinals[rank];
      return HcclCommInitRootInfo(size, &root, rank, &handles[rank]);
    }));
  }
  for (auto& join : joins) {
    result = std::max(result, join.get());
  }
  for (uint32_t rank = 0; rank < size && result == HCCL_SUCCESS; ++rank) {
    commOf(handles[rank]).connectsAtFirstUse = false;
  }
  return result;
}

// It is also torch_npu's only way to abort one, but it ends no task that is on a stream
// (HcclCommDestroy and ~HcclCommunicator, in hcomm). That takes a stop of the device.
HcclResult HcclCommDestroy(HcclComm handle) {
  return guarded([&] {
    const Ticket* ticket = TicketScope::current();
    if (const auto core = commOf(handle).takeCore()) {
      ticket != nullptr && ticket->op == kHandsOnAbort ? core->abort() : core->close();
    }
    return HCCL_SUCCESS;
  });
}

HcclResult HcclCommResume(HcclComm handle) {
  return guarded([&] {
    commOf(handle).resume();
    return HCCL_SUCCESS;
  });
}

HcclResult HcclGetCommName(HcclComm handle, char* name) {
  return guarded([&] {
    std::snprintf(name, COMM_NAME_MAX_LENGTH, "%s", commOf(handle).name.c_str());
    return HCCL_SUCCESS;
  });
}

HcclResult HcclGetCommAsyncError(HcclComm handle, HcclResult* error) {
  return guarded([&] {
    const auto failure = commOf(handle).core()->failure();
    *error = failure ? report(*failure) : HCCL_SUCCESS;
    return HCCL_SUCCESS;
  });
}
}
