// ACL's start-up, devices and contexts.
#include <acl/acl_op_compiler.h>
#include <unistd.h>

#include <cstring>

#include "cann/context/context.h"

using namespace pgsim;
using namespace pgsim::cann;

namespace {

constexpr char kCannVersion[] = "8.5.0";

aclError noSuchDevice(int32_t ordinal) {
  return withMessage(ACL_ERROR_RT_INVALID_DEVICEID,
                     errorReport("EE1001", "The argument is invalid. Reason: invalid device id " +
                                               std::to_string(ordinal)));
}

}  // namespace

extern "C" {

// These tune or log the real runtime, and change no result.
aclError aclInit(const char*) { return ACL_SUCCESS; }
aclError aclFinalize() { return ACL_SUCCESS; }
void aclAppLog(aclLogLevel, const char*, const char*, uint32_t, const char*, ...) {}
aclError aclSetCompileopt(aclCompileOpt, const char*) { return ACL_SUCCESS; }
aclError aclrtCtxSetSysParamOpt(aclSysParamOpt, int64_t) { return ACL_SUCCESS; }
aclError aclrtSetSysParamOpt(aclSysParamOpt, int64_t) { return ACL_SUCCESS; }
aclError aclrtSetDeviceSatMode(aclrtFloatOverflowMode) { return ACL_SUCCESS; }
aclError aclrtSetOpExecuteTimeOut(uint32_t) { return ACL_SUCCESS; }
aclError aclrtResetDevice(int32_t) { return ACL_SUCCESS; }

aclError aclrtSetOpWaitTimeout(uint32_t seconds) {
  eventWaitSeconds() = seconds;
  return ACL_SUCCESS;
}

aclError aclrtGetSysParamOpt(aclSysParamOpt, int64_t* value) {
  *value = 0;
  return ACL_SUCCESS;
}

const char* aclrtGetSocName() { return "Ascend910B1"; }

aclError aclsysGetCANNVersion(aclCANNPackageName, aclCANNPackageVersion* version) {
  std::strcpy(version->version, kCannVersion);
  return ACL_SUCCESS;
}

aclError aclsysGetVersionStr(char*, char* version) {
  std::strcpy(version, kCannVersion);
  return ACL_SUCCESS;
}

aclError aclGetDeviceCapability(uint32_t, aclDeviceInfo what, int64_t* value) {
  *value = what == ACL_DEVICE_INFO_L2_SIZE       ? 192 << 20
           : what == ACL_DEVICE_INFO_AI_CORE_NUM ? 24
                                                 : 48;
  return ACL_SUCCESS;
}

aclError aclrtGetDeviceCount(uint32_t* count) {
  *count = static_cast<uint32_t>(visibleDevices().size());
  return ACL_SUCCESS;
}

aclError aclrtSetDevice(int32_t ordinal) {
  Device* device = deviceAt(ordinal);
  if (device == nullptr) {
    return noSuchDevice(ordinal);
  }
  if (!device->inUse() && Host::isLost(*device)) {
    return withMessage(ACL_ERROR_RT_DEV_SETUP_ERROR,
                       errorReport("EE9999", "Failed to open the device (lost by pgsim)"));
  }
  if (!device->makeContext()) {
    return resultOfAllocation(nullptr);
  }
  currentOrdinal() = ordinal;
  return ACL_SUCCESS;
}

aclError aclrtGetDevice(int32_t* ordinal) {
  if (currentOrdinal() < 0) {
    return ACL_ERROR_RT_CONTEXT_NULL;
  }
  *ordinal = currentOrdinal();
  return ACL_SUCCESS;
}

// A context is one more than its device's ordinal.
aclError aclrtGetCurrentContext(aclrtContext* context) {
  *context = reinterpret_cast<aclrtContext>(intptr_t{currentOrdinal()} + 1);
  return *context == nullptr ? ACL_ERROR_RT_CONTEXT_NULL : ACL_SUCCESS;
}

aclError aclrtSetCurrentContext(aclrtContext context) {
  return aclrtSetDevice(static_cast<int32_t>(reinterpret_cast<intptr_t>(context) - 1));
}

aclError aclrtGetPrimaryCtxState(int32_t ordinal, uint32_t*, int32_t* active) {
  *active = deviceAt(ordinal) != nullptr && deviceAt(ordinal)->inUse();
  return ACL_SUCCESS;
}

aclError aclrtDeviceCanAccessPeer(int32_t* can, int32_t, int32_t) {
  *can = 0;
  return ACL_SUCCESS;
}

aclError aclrtDeviceGetBareTgid(int32_t* pid) {
  *pid = getpid();
  return ACL_SUCCESS;
}

aclError aclrtSynchronizeDeviceWithTimeout(int32_t limit) {
  Device& device = currentDevice();
  return waitOnHost(device, [&] { return device.markAllStreams(); }, limit);
}

aclError aclrtSynchronizeDevice() { return aclrtSynchronizeDeviceWithTimeout(-1); }

aclError aclrtDeviceTaskAbort(int32_t ordinal, uint32_t) {
  Device* device = deviceAt(ordinal);
  if (device == nullptr) {
    return noSuchDevice(ordinal);
  }
  if (Host::isLost(*device)) {
    return errorOf(*device);
  }
  device->health().stop();
  // Its work is dropped, so nothing that follows can race with it.
  RaceChecker::instance().reach(device->markAllStreams().back().clock);
  return ACL_SUCCESS;
}
}
