// Communicator handles, result codes and error texts.
#include "cuda/nccl/common.h"

namespace pgsim::nccl {
namespace {

struct Registry {
  std::mutex mutex;  // Guards both.
  std::map<ncclComm_t, Comm> comms;
  std::string lastError;
};

Registry& registry() {
  static auto& instance = *new Registry;
  return instance;
}

ncclResult_t resultOf(CommError error) {
  switch (error) {
    case CommError::None:
      return ncclSuccess;
    case CommError::Device:
    case CommError::OutOfMemory:
      return ncclUnhandledCudaError;
    case CommError::System:
      return ncclSystemError;
    case CommError::Internal:
      return ncclInternalError;
    case CommError::InvalidArgument:
      return ncclInvalidArgument;
    case CommError::InvalidUsage:
    case CommError::SharedDevice:
    case CommError::BadMembers:
    case CommError::LinkMismatch:
      return ncclInvalidUsage;
    case CommError::Remote:
    case CommError::LinkDown:
    case CommError::Unanswered:
    case CommError::Closed:
    case CommError::Refused:
    case CommError::JoinTimeout:
    case CommError::ConnectTimeout:
    case CommError::BatchTimeout:
      return ncclRemoteError;
  }
  __builtin_unreachable();
}

// Jobs match on the vendor's wording, which is that of 2.30.7 unless it says otherwise.
std::string wordingOf(const CommFailure& failure) {
  std::string text = failure.what();
  switch (failure.code()) {
    case CommError::SharedDevice:
      // The first sentence is that of earlier versions, which most reports quote.
      return "Duplicate GPU detected : " + text.insert(text.rfind("device"), "CUDA ") +
             ". Multiple Ranks are using the same GPU/Partition.";
    case CommError::OutOfMemory:
      return "Cuda failure 2 'out of memory'";
    case CommError::Closed:
      return "socketProgress: Connection closed by remote peer " + text;
    case CommError::Refused:
      return "socketPollConnect: connect to " + text +
             " returned Connection refused, exceeded error retry count";
    case CommError::LinkDown:
    case CommError::Unanswered:
      return networkOfJob() == Network::Tcp
                 ? "socketProgressOpt: Call to send to " + text + " failed : Connection timed out"
                 : "NET/IB: Got completion from peer " + text +
                       " with status=IBV_WC_RETRY_EXC_ERR(12) vendor_err=129";
    default:
      return text;
  }
}

}  // namespace

ncclComm_t adopt(Comm comm) {
  const std::lock_guard lock(registry().mutex);
  return registry().comms.emplace(comm.get(), comm).first->first;
}

void retire(ncclComm_t handle) {
  const std::lock_guard lock(registry().mutex);
  registry().comms.erase(handle);
}

Comm find(ncclComm_t handle) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().comms.find(handle);
  if (found == registry().comms.end()) {
    throw CommFailure(CommError::InvalidArgument, "comm argument is NULL or has been destroyed");
  }
  return found->second;
}

Comm findReady(ncclComm_t handle) {
  Comm comm = find(handle);
  if (const auto failure = comm->core->failure()) {
    throw *failure;
  }
  if (comm->unfinishedJobs != 0 || !comm->joined) {
    throw CommFailure(
        CommError::InvalidArgument,
        "Attempt to use communicator before the previous operation returned ncclSuccess");
  }
  return comm;
}

ncclResult_t report(const CommFailure& failure) {
  const std::lock_guard lock(registry().mutex);
  registry().lastError = wordingOf(failure);
  return resultOf(failure.code());
}

}  // namespace pgsim::nccl

extern "C" {

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetLastError(ncclComm_t) {
  auto& registry = pgsim::nccl::registry();
  thread_local char text[512];
  const std::lock_guard lock(registry.mutex);
  std::snprintf(text, sizeof text, "%s", registry.lastError.c_str());
  return text;
}

// Jobs match on the vendor's wording.
const char* ncclGetErrorString(ncclResult_t result) {
  switch (result) {
    case ncclSuccess:
      return "no error";
    case ncclUnhandledCudaError:
      return "unhandled cuda error (run with NCCL_DEBUG=INFO for details)";
    case ncclSystemError:
      return "unhandled system error (run with NCCL_DEBUG=INFO for details)";
    case ncclInternalError:
      return "internal error - please report this issue to the NCCL developers";
    case ncclInvalidArgument:
      return "invalid argument (run with NCCL_DEBUG=WARN for details)";
    case ncclInvalidUsage:
      return "invalid usage (run with NCCL_DEBUG=WARN for details)";
    case ncclRemoteError:
      return "remote process exited or there was a network error";
    case ncclInProgress:
      return "NCCL operation in progress";
    default:
      return "unknown result code";
  }
}
}
