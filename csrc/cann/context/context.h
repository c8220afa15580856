// State and helpers that the ACL, aclnn and HCCL interfaces share.
#pragma once

#include <acl/acl.h>

#include <string>

#include "core/device/host.h"

namespace pgsim::cann {

// The devices that ASCEND_RT_VISIBLE_DEVICES selects, fixed at the first call.
const std::vector<Device*>& visibleDevices();
// Null if there is no such device.
Device* deviceAt(int ordinal);
// Negative on a thread that has not chosen a device.
int& currentOrdinal();
Device& currentDevice();

struct StreamHandle {
  Device& device;
  Stream& stream;
};
// A null handle means the current device's default stream.
StreamHandle resolve(aclrtStream handle);

// Keeps `text` for this thread's next aclGetRecentErrMsg, and returns `code`.
int withMessage(int code, const std::string& text);
// The first line of a CANN error report, such as "EI0002: [PID: 7] <time> <text>".
std::string errorReport(const std::string& code, const std::string& text);
aclError refuse(const std::string& name);
aclError resultOfAllocation(const void* pointer);

// How long a stream waits for an event before its device fails. Zero means for ever.
std::atomic<uint32_t>& eventWaitSeconds();

// The error of a failed device, with its text, or ACL_SUCCESS.
aclError errorOf(const Device& device);
// Waits for `ends`. Reports a stop that came meanwhile, or a failure. `limit` is in milliseconds.
aclError waitOnHost(Device& device, const std::function<std::vector<Mark>()>& ends, int32_t limit);

}  // namespace pgsim::cann
