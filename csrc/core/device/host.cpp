#include "core/device/host.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "core/base/counts.h"
#include "core/record/outage.h"

namespace pgsim {
namespace {

std::atomic<bool> hostExists{false};
std::atomic<int> hostOfProcess{0};

Outage outageOf(const Device& device, counters::Family<2> until) {
  return Outage(Job::instance().counter(until, thisHost(), device.index()));
}

std::optional<int> deviceNamed(std::string_view name, int deviceCount) {
  name.remove_prefix(std::min(name.find_first_not_of(' '), name.size()));
  if (!name.starts_with("GPU-")) {
    const auto index = parseCount(name);
    return index && *index < static_cast<size_t>(deviceCount) ? std::optional<int>(*index)
                                                              : std::nullopt;
  }
  std::optional<int> match;
  for (int index = 0; index < deviceCount; ++index) {
    if (Host::uuidOf(index).starts_with(name.substr(4))) {
      if (match) {
        return std::nullopt;
      }
      match = index;
    }
  }
  return match;
}

}  // namespace

int thisHost() { return hostOfProcess; }

void setThisHost(int host) {
  hostOfProcess = host;
  for (int index = 0; hostExists && index < Host::instance().deviceCount(); ++index) {
    Host::instance().device(index).memory().followHost();
  }
}

Host& Host::instance() {
  static Host& host = *[] {
    const size_t enoughForTheRanks =
        std::max<size_t>(kDefaultDeviceCount, countFromEnvironment("LOCAL_WORLD_SIZE").value_or(0));
    hostExists = true;
    return new Host(
        static_cast<int>(countFromEnvironment("PGSIM_DEVICES").value_or(enoughForTheRanks)),
        countFromEnvironment("PGSIM_DEVICE_MEMORY").value_or(kDefaultDeviceBytes));
  }();
  return host;
}

Host::Host(int deviceCount, size_t deviceBytes) {
  for (int index = 0; index < deviceCount; ++index) {
    devices_.push_back(std::make_unique<Device>(index, deviceBytes, memoryMap_));
  }
}

std::vector<Device*> Host::select(std::optional<std::string_view> list) {
  std::vector<Device*> selected;
  if (!list) {
    for (const auto& device : devices_) {
      selected.push_back(device.get());
    }
    return selected;
  }
  while (!list->empty()) {
    const size_t length = std::min(list->find(','), list->size());
    const auto index = deviceNamed(list->substr(0, length), deviceCount());
    if (!index) {
      break;
    }
    if (std::ranges::count(selected, &device(*index)) != 0) {
      return {};
    }
    selected.push_back(&device(*index));
    list->remove_prefix(std::min(length + 1, list->size()));
  }
  return selected;
}

void* Host::allocatePinned(size_t bytes, const Device& device) {
  std::byte* base = mapPages(bytes);
  if (base != nullptr) {
    memoryMap_.insert({base, bytes, MemoryRange::Kind::Pinned, device.index()});
  }
  return base;
}

bool Host::freePinned(void* base) {
  const auto range = memoryMap_.take(base, MemoryRange::Kind::Pinned);
  if (range) {
    device(range->device).synchronize();
    unmapPages(base, range->bytes);
  }
  return range.has_value();
}

void Host::keepDevicesInUseBusy(Duration duration) {
  for (const auto& device : devices_) {
    if (device->inUse()) {
      outageOf(*device, counters::kDeviceBusyUntil).start(duration);
    }
  }
}

bool Host::isBusy(const Device& device) {
  return outageOf(device, counters::kDeviceBusyUntil).lasts();
}

void Host::loseDevice(Device& device, Timeout duration) {
  outageOf(device, counters::kDeviceLostUntil).start(duration);
  device.health().fail(DeviceError::Lost);
}

bool Host::isLost(const Device& device) {
  return outageOf(device, counters::kDeviceLostUntil).lasts();
}

Counter& Host::eccErrorsOf(const Device& device) {
  return Job::instance().counter(counters::kEccErrors, thisHost(), device.index());
}

Device* Host::mainDevice() {
  Device& device = **std::ranges::max_element(devices_, {}, [](const auto& candidate) {
    return std::pair{candidate->allocatedBytes(), candidate->inUse()};
  });
  return device.inUse() ? &device : nullptr;
}

std::string Host::uuidOf(int index) {
  char text[37];
  std::snprintf(text, sizeof text, "%08x-7067-7369-6d00-%012x", index, thisHost());
  return text;
}

}  // namespace pgsim

int pgsim_host_exists() { return pgsim::hostExists; }

int pgsim_devices_are_idle() {
  const pgsim::RaceChecker::Unseen unseen;
  pgsim::Host& host = pgsim::Host::instance();
  for (int index = 0; index < host.deviceCount(); ++index) {
    if (!std::ranges::all_of(host.device(index).markAllStreams(), &pgsim::Mark::isReached)) {
      return false;
    }
  }
  return true;
}
