// Making, querying, resuming and ending communicators, and HCCL's clocks and error reports.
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

constexpr int kDefaultConnectSeconds = 120;
constexpr int kDefaultExecSeconds = 1836;

// Zero means for ever.
Timeout limitOf(double seconds) {
  return seconds > 0
             ? Timeout(std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds)))
             : std::nullopt;
}

Timeout limitFromEnvironment(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return limitOf(text != nullptr && *text != '\0' ? std::atof(text) : otherwise);
}

std::string describeExecTimeout() {
  return errorReport("EI0002",
                     "The wait execution of the Notify register times out. Reason: The Notify "
                     "register has not received the Notify record from remote rank [unknown].");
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

std::shared_ptr<Communicator> Comm::replaceCore(std::shared_ptr<Communicator> core) {
  const std::lock_guard lock(mutex_);
  return std::exchange(core_, std::move(core));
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
  switch (failure.code()) {
    case CommError::SetupTimeout:
      return as(HCCL_E_NOT_FOUND, errorReport("EI0006", "Getting socket times out. Reason: " +
                                                            text + " (HCCL_CONNECT_TIMEOUT)."));
    case CommError::LinkMismatch:
      return as(HCCL_E_PARA, errorReport("EI0005",
                                         "The arguments for collective communication are "
                                         "inconsistent between ranks: " +
                                             text));
    case CommError::BatchTimeout:
      return as(HCCL_E_TIMEOUT, text);
    case CommError::Remote:
    case CommError::LinkDown:
      return as(HCCL_E_REMOTE, text);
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
    const bool hasOwnLimit = config != nullptr && config->hcclExecTimeOut >= 0;
    const auto core = std::make_shared<Communicator>(
        currentDevice(),
        Communicator::Limits{limitFromEnvironment("HCCL_CONNECT_TIMEOUT", kDefaultConnectSeconds),
                             hasOwnLimit
                                 ? limitOf(config->hcclExecTimeOut)
                                 : limitFromEnvironment("HCCL_EXEC_TIMEOUT", kDefaultExecSeconds),
                             describeExecTimeout});
    core->join(id, static_cast<int>(size), static_cast<int>(rank));
    const bool named = config != nullptr && config->hcclCommName[0] != '\0';
    *handle = new Comm(core, named ? config->hcclCommName : "pgsim_" + std::to_string(id.nonce));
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
    commOf(handles[rank]).hasLinks = true;  // One thread may then call for them all.
  }
  return result;
}

// It is also torch_npu's only way to abort one.
HcclResult HcclCommDestroy(HcclComm handle) {
  return guarded([&] {
    if (const auto core = commOf(handle).replaceCore(nullptr)) {
      core->abort();
    }
    return HCCL_SUCCESS;
  });
}

// After a stop the ranks are out of step, so they all move to fresh buffers.
HcclResult HcclCommResume(HcclComm handle) {
  return guarded([&] {
    const auto stopped = commOf(handle).core();
    const auto fresh = std::make_shared<Communicator>(stopped->device(), stopped->limits());
    stopped->dropBatches();
    stopped->split(/*color=*/0, stopped->rank(), fresh.get());
    commOf(handle).replaceCore(fresh);
    commOf(handle).hasLinks = false;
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
