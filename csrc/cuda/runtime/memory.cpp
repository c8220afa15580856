// The runtime's allocation and copying.
#include <cstring>

#include "core/device/copies.h"
#include "core/device/full_size.h"
#include "core/transport/shared_memory.h"
#include "cuda/context/capture.h"

using namespace pgsim;
using namespace pgsim::cuda;

namespace {

using RangeKind = MemoryRange::Kind;

// NVIDIA's page on API synchronization says that a copy from pageable memory may wait for its
// stream. This size is from its programming guide, on concurrent execution.
constexpr size_t kMostStagedBytes = 64 << 10;

MemoryMap& memoryMap() { return Host::instance().memoryMap(); }

bool isPageable(const void* pointer) { return !memoryMap().find(pointer); }

// For a call that a capture may forbid.
template <class Body>
cudaError_t outsideCapture(Body body) {
  return inContext([&] {
    const cudaError_t error = allowUnsafeCall();
    return error == cudaSuccess ? body() : error;
  });
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return outsideCapture([&] {
    *pointer = bytes == 0 ? nullptr : currentDevice().allocate(bytes);
    return bytes == 0 || *pointer != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
  });
}

cudaError_t cudaFree(void* pointer) {
  return outsideCapture([&] {
    const auto range = memoryMap().find(pointer);
    stopSharing(pointer);
    return pointer == nullptr || (range && Host::instance().device(range->device).free(pointer))
               ? cudaSuccess
               : cudaErrorInvalidValue;
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return inContext([&] {
    *free = currentDevice().memory().freeBytes();
    *total = currentDevice().capacityBytes();
    return cudaSuccess;
  });
}

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned) {
  return outsideCapture([&] {
    *pointer = bytes == 0 ? nullptr : Host::instance().allocatePinned(bytes, currentDevice());
    return bytes == 0 || *pointer != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
  });
}

cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
  return cudaHostAlloc(pointer, bytes, cudaHostAllocDefault);
}

cudaError_t cudaFreeHost(void* pointer) {
  return outsideCapture([&] {
    return pointer == nullptr || Host::instance().freePinned(pointer) ? cudaSuccess
                                                                      : cudaErrorInvalidValue;
  });
}

cudaError_t cudaHostRegister(void* pointer, size_t bytes, unsigned) {
  return inContext([&] {
    if (pointer == nullptr || bytes == 0) {
      return cudaErrorInvalidValue;
    }
    return memoryMap().insert({static_cast<std::byte*>(pointer), bytes, RangeKind::Registered,
                               currentDevice().index()})
               ? cudaSuccess
               : cudaErrorHostMemoryAlreadyRegistered;
  });
}

cudaError_t cudaHostUnregister(void* pointer) {
  return inContext([&] {
    return memoryMap().take(pointer, RangeKind::Registered) ? cudaSuccess
                                                            : cudaErrorHostMemoryNotRegistered;
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  *attributes = {};
  attributes->device = cudaInvalidDeviceId;
  if (const auto range = memoryMap().find(pointer)) {
    const bool onDevice = range->kind == RangeKind::Device;
    attributes->type = onDevice ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
    attributes->device = ordinalOf(Host::instance().device(range->device));
    attributes->devicePointer = const_cast<void*>(pointer);
    attributes->hostPointer = onDevice ? nullptr : attributes->devicePointer;
  }
  return cudaSuccess;
}

// Pageable memory may be gone once the call returns: a small source is staged, and anything else is
// waited for.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t handle) {
  return inContext([&] {
    if (bytes == 0) {
      return cudaSuccess;
    }
    const Stream::Task copy = [=, drops = DroppingCopies::areOn()] {
      drops ? dropValues(to, bytes) : copyBytes(to, from, bytes);
    };
    const auto issue = [=](Stream& stream) {
      noteCopy(stream, to, from, bytes);
      stream.launchBrief(copy);
    };
    if (Capture::of(resolve(handle).stream) || (!isPageable(to) && !isPageable(from))) {
      return submit(handle, issue);
    }
    Stream& stream = streamForWork(handle);
    if (isPageable(to)) {
      issue(stream);
      stream.synchronize();
    } else if (bytes > kMostStagedBytes) {
      issue(stream);
      const RaceChecker::Unseen mayNotWait;
      stream.synchronize();
    } else {
      noteCopy(stream, to, from, bytes);
      if (!stream.tryRunNow(copy)) {
        stream.queueBrief([to, staged = std::string(static_cast<const char*>(from), bytes)] {
          std::memcpy(to, staged.data(), staged.size());
        });
      }
      return cudaSuccess;
    }
    return resultOfWait(resolve(handle).device);
  });
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  const cudaError_t error = cudaMemcpyAsync(to, from, bytes, kind, nullptr);
  const auto isOnDevice = [](const void* pointer) {
    const auto range = memoryMap().find(pointer);
    return range && range->kind == RangeKind::Device;
  };
  // From one device's memory to another's it does not wait, by the same page.
  return error != cudaSuccess || (isOnDevice(to) && isOnDevice(from))
             ? error
             : cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t bytes,
                                cudaStream_t handle) {
  return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, handle);
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t toPitch, const void* from, size_t fromPitch,
                              size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t handle) {
  cudaError_t error = cudaSuccess;
  for (size_t row = 0; row < height && error == cudaSuccess; ++row) {
    error = cudaMemcpyAsync(static_cast<char*>(to) + row * toPitch,
                            static_cast<const char*>(from) + row * fromPitch, width, kind, handle);
  }
  return error;
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t handle) {
  return inContext([&] {
    return submit(handle, [=](Stream& stream) {
      noteCopy(stream, to, nullptr, bytes);
      stream.launchBrief([=] { fillBytes(to, value, bytes); });
    });
  });
}

cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return cudaMemsetAsync(to, value, bytes, nullptr);
}
}
