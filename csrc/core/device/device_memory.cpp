#include "core/device/device_memory.h"

#include <unistd.h>

#include "core/base/process_id.h"
#include "core/record/invariant.h"
#include "core/record/job.h"

namespace pgsim {

DeviceMemory::~DeviceMemory() {
  if (share_ != nullptr) {
    *share_ = 0;
  }
}

Counter& DeviceMemory::ownShare() {
  if (process_ != getpid() || host_ != thisHost()) {
    // A forked child must leave its parent's share alone.
    const int64_t held = process_ == getpid() ? share_->exchange(0) : 0;
    process_ = getpid();
    host_ = thisHost();
    Job& job = Job::instance();
    const int64_t user = job.counter(counters::kDeviceUsers, host_, device_)++;
    job.counter(counters::kDeviceUserId, host_, device_, user) = ProcessId::self().packed();
    share_ = &job.counter(counters::kDeviceUserBytes, host_, device_, user);
    *share_ = held;
  }
  return *share_;
}

size_t DeviceMemory::usedByAll() const {
  Job& job = Job::instance();
  size_t used = 0;
  for (int64_t user = job.counter(counters::kDeviceUsers, thisHost(), device_); user-- > 0;) {
    used += job.counter(counters::kDeviceUserBytes, thisHost(), device_, user);
  }
  return used;
}

void DeviceMemory::forgetEndedUsers() const {
  Job& job = Job::instance();
  for (int64_t user = job.counter(counters::kDeviceUsers, thisHost(), device_); user-- > 0;) {
    Counter& share = job.counter(counters::kDeviceUserBytes, thisHost(), device_, user);
    if (share != 0 &&
        !ProcessId::unpack(job.counter(counters::kDeviceUserId, thisHost(), device_, user))
             .isAlive()) {
      share = 0;
    }
  }
}

size_t DeviceMemory::freeBytes() {
  forgetEndedUsers();
  return capacityBytes_ - std::min(usedByAll(), capacityBytes_);
}

std::map<pid_t, size_t> DeviceMemory::users() {
  forgetEndedUsers();
  Job& job = Job::instance();
  std::map<pid_t, size_t> held;
  for (int64_t user = job.counter(counters::kDeviceUsers, thisHost(), device_); user-- > 0;) {
    if (const int64_t bytes = job.counter(counters::kDeviceUserBytes, thisHost(), device_, user)) {
      held[ProcessId::unpack(job.counter(counters::kDeviceUserId, thisHost(), device_, user))
               .pid] += bytes;
    }
  }
  return held;
}

// It adds first and looks afterwards, so two processes can never both take the last of the room.
bool DeviceMemory::charge(size_t bytes) {
  const std::lock_guard lock(mutex_);
  Counter& share = ownShare();
  for (int tries = 0; tries < 2 && bytes <= capacityBytes_; ++tries) {
    share += bytes;
    if (usedByAll() <= capacityBytes_) {
      return true;
    }
    share -= bytes;
    forgetEndedUsers();
  }
  return false;
}

void DeviceMemory::refund(size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (process_ == getpid()) {
    const int64_t held = share_->fetch_sub(bytes);
    PGSIM_ASSERT(bytes <= static_cast<size_t>(held));
  }
}

void DeviceMemory::followHost() {
  const std::lock_guard lock(mutex_);
  if (process_ == getpid()) {
    ownShare();
  }
}

}  // namespace pgsim
