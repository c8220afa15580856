// The NVML calls that read a device's memory, load and health.
#include <utility>

#include "core/record/job.h"
#include "cuda/nvml/nvml.h"

using namespace pgsim;
using namespace pgsim::nvml;

namespace {

using Count = unsigned long long;

struct Memory {
  Count total;
  Count free;
  Count used;
};

struct VersionedMemory {
  unsigned version;
  Count total;
  Count reserved;
  Count free;
  Count used;
};

struct FirstProcessInfo {
  unsigned pid;
  Count bytes;
};

struct ProcessInfo {
  unsigned pid;
  Count bytes;
  unsigned gpuInstance = ~0u;
  unsigned computeInstance = ~0u;
};

struct Utilization {
  unsigned gpu;
  unsigned memory;
};

struct FieldValue {
  unsigned field;
  unsigned scope;
  int64_t microseconds;
  int64_t latency;
  unsigned type;
  Result result;
  Count value;
};

// Nothing here has a temperature or draws power. These are plausible for an H100 at rest.
constexpr unsigned kDegrees = 35;
constexpr unsigned kMilliwatts = 70'000;

template <class Info>
Result listProcesses(Device* device, unsigned* count, Info* infos) {
  return ask(device, [&] {
    const auto users = device->memory().users();
    if (std::exchange(*count, users.size()) < users.size()) {
      return kInsufficientSize;
    }
    for (const auto& [pid, bytes] : users) {
      *infos++ = {static_cast<unsigned>(pid), bytes};
    }
    return kSuccess;
  });
}

}  // namespace

extern "C" {

Result nvmlDeviceGetMemoryInfo(Device* device, Memory* memory) {
  return ask(device, [&] {
    const size_t free = device->memory().freeBytes();
    *memory = {device->capacityBytes(), free, device->capacityBytes() - free};
    return kSuccess;
  });
}

Result nvmlDeviceGetMemoryInfo_v2(Device* device, VersionedMemory* memory) {
  Memory plain{};
  const Result result = nvmlDeviceGetMemoryInfo(device, &plain);
  *memory = {memory->version, plain.total, 0, plain.free, plain.used};
  return result;
}

Result nvmlDeviceGetComputeRunningProcesses(Device* device, unsigned* count,
                                            FirstProcessInfo* infos) {
  return listProcesses(device, count, infos);
}

Result nvmlDeviceGetComputeRunningProcesses_v2(Device* device, unsigned* count,
                                               ProcessInfo* infos) {
  return listProcesses(device, count, infos);
}

Result nvmlDeviceGetComputeRunningProcesses_v3(Device* device, unsigned* count,
                                               ProcessInfo* infos) {
  return listProcesses(device, count, infos);
}

// A collective that waits for its peers spins, so the device of a hung job is fully busy.
Result nvmlDeviceGetUtilizationRates(Device* device, Utilization* rates) {
  return ask(device, [&] {
    const bool isWaiting = std::ranges::any_of(device->memory().users(), [](const auto& user) {
      return Job::instance().counter(counters::kInFlight, user.first) > 0;
    });
    const bool isBusy =
        isWaiting || !std::ranges::all_of(device->markAllStreams(), &Mark::isReached);
    *rates = {isBusy ? 100u : 0u, 0};
    return kSuccess;
  });
}

Result nvmlDeviceGetTemperature(Device* device, unsigned, unsigned* degrees) {
  return answer(device, degrees, kDegrees);
}

Result nvmlDeviceGetPowerUsage(Device* device, unsigned* milliwatts) {
  return answer(device, milliwatts, kMilliwatts);
}

Result nvmlDeviceGetTotalEnergyConsumption(Device* device, Count* millijoules) {
  const std::chrono::duration<double> uptime = Clock::now().time_since_epoch();
  return answer(device, millijoules, static_cast<Count>(uptime.count() * kMilliwatts));
}

Result nvmlDeviceGetClockInfo(Device* device, unsigned, unsigned* megahertz) {
  return answer(device, megahertz, cuda::kClockKilohertz / 1000);
}

Result nvmlDeviceGetTotalEccErrors(Device* device, unsigned isUncorrected, unsigned, Count* count) {
  return ask(device, [&] {
    return answer(device, count, isUncorrected ? Host::eccErrorsOf(*device).load() : 0);
  });
}

// A new process can use a device after any fault but its loss, so it never asks for a reset.
Result nvmlDeviceGetFieldValues(Device* device, int count, FieldValue* values) {
  constexpr unsigned kRecoveryAction = 230;
  constexpr unsigned kUnsignedInt = 1;
  return ask(device, [&] {
    for (FieldValue& value : std::span(values, count)) {
      const bool isKnown = value.field == kRecoveryAction;
      if (!isKnown) {
        Job::instance().logUnsimulated("NVML's field " + std::to_string(value.field));
      }
      value = {value.field, value.scope, 0, 0, kUnsignedInt, isKnown ? kSuccess : kNotSupported, 0};
    }
    return kSuccess;
  });
}
}
