#include "core/device_health.h"

namespace pgsim {

void DeviceHealth::fail(DeviceError error, std::string message) {
  std::unique_lock lock(mutex_);
  if (!failed_) {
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
