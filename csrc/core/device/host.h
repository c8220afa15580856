#pragma once

#include <string>
#include <string_view>

#include "core/device/device.h"

namespace pgsim {

void setThisHost(int host);

// The simulated machine that this process runs on.
class Host {
 public:
  static constexpr int kDefaultDeviceCount = 8;
  static constexpr size_t kDefaultDeviceBytes = size_t{8} << 30;

  // Made on first use from PGSIM_DEVICES and PGSIM_DEVICE_MEMORY, and never destroyed, because
  // device calls arrive until the process ends.
  static Host& instance();

  Host(int deviceCount, size_t deviceBytes);

  int deviceCount() const { return static_cast<int>(devices_.size()); }
  Device& device(int index) { return *devices_[index]; }
  MemoryMap& memoryMap() { return memoryMap_; }

  // Applies a list such as CUDA_VISIBLE_DEVICES: indices or leading parts of "GPU-<uuid>".
  // The list ends at its first bad entry, and one that repeats a device selects nothing.
  std::vector<Device*> select(std::optional<std::string_view> list);

  // Page-locked host memory. Null if there is no room.
  void* allocatePinned(size_t bytes, const Device& device);
  // Waits for the device first. Fails if `base` is not such an allocation.
  bool freePinned(void* base);

  // A killed process can leave its devices unusable to the rest of the job for a while.
  void keepDevicesInUseBusy(Duration duration);
  static bool isBusy(const Device& device);
  // Fails the device, which no process of the job can then open for `duration`.
  static void loseDevice(Device& device, Timeout duration);
  static bool isLost(const Device& device);
  // The uncorrectable ones that any process has met on it.
  static Counter& eccErrorsOf(const Device& device);

  // The one on which this process holds the most memory. Null if it uses none.
  Device* mainDevice();

  static std::string uuidOf(int index);

 private:
  MemoryMap memoryMap_;
  std::vector<std::unique_ptr<Device>> devices_;
};

}  // namespace pgsim

// Whether Host::instance() has been made, after which its settings cannot change.
extern "C" int pgsim_host_exists();
extern "C" int pgsim_devices_are_idle();
