// The runtime's sharing of memory and events between the processes of a host.
#include <cstring>

#include "core/transport/comm_error.h"
#include "core/transport/shared_memory.h"
#include "cuda/runtime/event.h"

using namespace pgsim;
using namespace pgsim::cuda;

namespace {

template <class Handle, class Contents>
void pack(Handle* handle, const Contents& contents) {
  static_assert(sizeof contents <= sizeof *handle);
  *handle = {};
  std::memcpy(handle, &contents, sizeof contents);
}

template <class Contents, class Handle>
Contents unpack(const Handle& handle) {
  Contents contents;
  std::memcpy(&contents, &handle, sizeof contents);
  return contents;
}

// `body` may throw CommFailure, as for a handle whose process has ended.
template <class Body>
cudaError_t sharing(Body body) {
  return inContext([&] {
    try {
      return body();
    } catch (const CommFailure& failure) {
      return failure.code() == CommError::InvalidArgument ? cudaErrorInvalidValue
             : failure.code() == CommError::System        ? cudaErrorMemoryAllocation
                                                          : cudaErrorInvalidResourceHandle;
    }
  });
}

}  // namespace

extern "C" {

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* pointer) {
  return sharing([&] {
    const auto range = Host::instance().memoryMap().find(pointer);
    if (!range || range->kind != MemoryRange::Kind::Device) {
      return cudaErrorInvalidValue;
    }
    pack(handle, shareAllocation(*range));
    return cudaSuccess;
  });
}

cudaError_t cudaIpcOpenMemHandle(void** pointer, cudaIpcMemHandle_t handle, unsigned) {
  return sharing([&] {
    const auto shared = unpack<SharedAllocation>(handle);
    if (shared.device != currentDevice().index()) {
      return cudaErrorPeerAccessUnsupported;
    }
    *pointer = openAllocation(shared);
    return cudaSuccess;
  });
}

cudaError_t cudaIpcCloseMemHandle(void* pointer) {
  return sharing([&] { return closeAllocation(pointer) ? cudaSuccess : cudaErrorInvalidValue; });
}

cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t* handle, cudaEvent_t event) {
  if (!event->state->shared) {
    return noted(cudaErrorInvalidResourceHandle);
  }
  pack(handle, event->state->shared->name());
  return cudaSuccess;
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t* event, cudaIpcEventHandle_t handle) {
  return sharing([&] {
    auto opened = std::make_unique<CUevent_st>(currentDevice(), /*timed=*/false);
    opened->state->shared.emplace(unpack<SharedEvent::Name>(handle));
    *event = opened.release();
    return cudaSuccess;
  });
}
}
