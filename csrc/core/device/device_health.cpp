#include "core/device/device_health.h"

#include "core/record/invariant.h"
#include "core/record/job.h"

namespace pgsim {
namespace {

std::string_view describe(DeviceError error) {
  switch (error) {
    case DeviceError::Assert:
      return "a device-side assert";
    case DeviceError::IllegalAddress:
      return "an illegal address";
    case DeviceError::Uce:
      return "an uncorrectable memory error";
    case DeviceError::Ecc:
      return "an ECC error";
    case DeviceError::Link:
      return "a link error";
    case DeviceError::Lost:
      return "the loss of the device";
    case DeviceError::RetryFailed:
      return "a failed retry";
    case DeviceError::SuspectMemory:
      return "a suspected memory error";
    case DeviceError::SuspectRemote:
      return "a suspected error of a peer";
    default:
      return "a timeout";
  }
}

}  // namespace

void DeviceHealth::fail(DeviceError error, std::string message) {
  PGSIM_ASSERT(error != DeviceError::None);
  std::unique_lock lock(mutex_);
  if (!failed_) {
    const bool isTimeout = error == DeviceError::CommTimeout || error == DeviceError::WaitTimeout;
    Job::instance().log(isTimeout ? events::kDeviceTimeout : events::kDeviceFailed, describe(error),
                        message);
    change(std::move(lock), {error, std::move(message), Clock::now()});
  }
}

void DeviceHealth::stop() { change(std::unique_lock(mutex_), {}); }

void DeviceHealth::change(std::unique_lock<std::mutex> lock, Failure failure) {
  failure_ = std::move(failure);
  ++interruptions_;
  failed_ = failure_.error != DeviceError::None;
  const auto interrupts = interrupts_;
  lock.unlock();
  for (const auto& registered : interrupts) {
    if (const auto interrupt = registered.lock()) {
      (*interrupt)();
    }
  }
}

DeviceHealth::Failure DeviceHealth::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

std::shared_ptr<DeviceHealth::Interrupt> DeviceHealth::onInterruption(Interrupt interrupt) {
  auto kept = std::make_shared<Interrupt>(std::move(interrupt));
  const std::lock_guard lock(mutex_);
  std::erase_if(interrupts_, [](const auto& registered) { return registered.expired(); });
  interrupts_.push_back(kept);
  return kept;
}

}  // namespace pgsim
