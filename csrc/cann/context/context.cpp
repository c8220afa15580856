#include "cann/context/context.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <ctime>

#include "core/record/job.h"

namespace pgsim::cann {
namespace {

// Not std::strings, because errors are also described while a thread ends.
thread_local char recentMessage[2048];
thread_local char returnedMessage[sizeof recentMessage];

// torch_npu looks for some of these reasons.
std::pair<aclError, std::string> codeAndReasonOf(DeviceError error) {
  switch (error) {
    case DeviceError::None:
      return {ACL_SUCCESS, ""};
    case DeviceError::Assert:
      return {ACL_ERROR_RT_VECTOR_CORE_EXCEPTION, "vector core exception"};
    case DeviceError::IllegalAddress:
      return {ACL_ERROR_RT_AICORE_EXCEPTION, "aicore exception"};
    case DeviceError::Uce:
      return {ACL_ERROR_RT_DEVICE_MEM_ERROR, "device mem error"};
    case DeviceError::Ecc:
      return {ACL_ERROR_RT_HBM_MULTI_BIT_ECC_ERROR, "hbm Multi-bit ECC error"};
    case DeviceError::Link:
      return {ACL_ERROR_RT_LINK_ERROR, "link error"};
    case DeviceError::Lost:
      return {ACL_ERROR_RT_LOST_HEARTBEAT, "lost heartbeat"};
    case DeviceError::RetryFailed:
      return {ACL_ERROR_RT_COMM_OP_RETRY_FAIL, "hccl op retry failed"};
    case DeviceError::SuspectMemory:
      return {ACL_ERROR_RT_SUSPECT_DEVICE_MEM_ERROR, "suspect device mem error"};
    case DeviceError::SuspectRemote:
      return {ACL_ERROR_RT_SUSPECT_REMOTE_ERROR, "suspect remote error"};
    case DeviceError::WaitTimeout:
      return {ACL_ERROR_RT_WAIT_TIMEOUT, "wait timeout"};
    case DeviceError::CommTimeout:
      return {ACL_ERROR_RT_FFTS_PLUS_TIMEOUT, "fftsplus timeout"};
  }
  __builtin_unreachable();
}

}  // namespace

const std::vector<Device*>& visibleDevices() {
  static const auto& devices = *[] {
    const char* list = std::getenv("ASCEND_RT_VISIBLE_DEVICES");
    const auto selected = Host::instance().select(list ? std::optional(list) : std::nullopt);
    // The runtime refuses a list that does not ascend (Runtime::GetVisibleDevices).
    const bool ascends = std::ranges::is_sorted(selected, {}, &Device::index);
    return new std::vector(ascends ? selected : std::vector<Device*>());
  }();
  return devices;
}

Device* deviceAt(int ordinal) {
  return static_cast<size_t>(ordinal) < visibleDevices().size() ? visibleDevices()[ordinal]
                                                                : nullptr;
}

int& currentOrdinal() {
  thread_local int ordinal = -1;
  return ordinal;
}

Device& currentDevice() { return *visibleDevices().at(std::max(currentOrdinal(), 0)); }

StreamHandle resolve(aclrtStream handle) {
  return handle == nullptr ? StreamHandle{currentDevice(), currentDevice().defaultStream()}
                           : *static_cast<StreamHandle*>(handle);
}

int withMessage(int code, const std::string& text) {
  std::snprintf(recentMessage, sizeof recentMessage, "%s", text.c_str());
  return code;
}

std::string errorReport(const std::string& code, const std::string& text) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  char stamp[32];
  std::strftime(stamp, sizeof stamp, "%F-%T.000.000", localtime_r(&now, &local));
  return code + ": [PID: " + std::to_string(getpid()) + "] " + stamp + " " + text;
}

// Not ACL_ERROR_RT_FEATURE_NOT_SUPPORT, about which torch_npu only warns.
aclError refuse(const std::string& name) {
  Job::instance().logUnsimulated(name);
  return withMessage(ACL_ERROR_FEATURE_UNSUPPORTED, "pgsim does not simulate " + name);
}

aclError resultOfAllocation(const void* pointer) {
  return pointer != nullptr ? ACL_SUCCESS
                            : withMessage(ACL_ERROR_RT_MEMORY_ALLOCATION,
                                          errorReport("EL0004", "Failed to allocate memory."));
}

std::atomic<uint32_t>& eventWaitSeconds() {
  static std::atomic<uint32_t> seconds{0};
  return seconds;
}

aclError errorOf(const Device& device) {
  if (!device.health().failed()) {
    return ACL_SUCCESS;
  }
  const auto failure = device.health().failure();
  const auto [code, reason] = codeAndReasonOf(failure.error);
  const char* origin = failure.error == DeviceError::WaitTimeout ? "]" : "] (injected by pgsim)";
  return withMessage(
      code, !failure.message.empty()
                ? failure.message
                : errorReport("EE9999", "Task execution failed, reason=[" + reason + origin));
}

aclError waitOnHost(Device& device, const std::function<std::vector<Mark>()>& ends, int32_t limit) {
  const uint64_t interruptions = device.health().interruptions();
  for (const Mark& end : ends()) {
    if (!end.latch->wait(limit > 0 ? Timeout(std::chrono::milliseconds(limit)) : std::nullopt)) {
      return withMessage(ACL_ERROR_RT_STREAM_SYNC_TIMEOUT,
                         errorReport("EE1002", "Stream synchronize timeout."));
    }
    RaceChecker::instance().reach(end.clock);
  }
  const aclError error = errorOf(device);
  const bool stopped = error == ACL_SUCCESS && device.health().interruptions() != interruptions;
  return stopped ? ACL_ERROR_RT_DEVICE_TASK_ABORT : error;
}

int refuseCall(const char* name) { return refuse(name); }

}  // namespace pgsim::cann

extern "C" const char* aclGetRecentErrMsg() {
  using namespace pgsim::cann;
  std::strcpy(returnedMessage, recentMessage);
  recentMessage[0] = '\0';
  return returnedMessage;
}
