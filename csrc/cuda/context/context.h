// State and helpers that the CUDA runtime, driver and NCCL interfaces share.
#pragma once

#include <cuda_runtime_api.h>

#include <string>

#include "core/device/host.h"

// Handles are the core's own objects.
struct CUstream_st {
  pgsim::Device& device;
  pgsim::Stream& stream;
};

namespace pgsim::cuda {

// An H100's, as far as they are reported.
constexpr int kComputeMajor = 9;
constexpr int kMultiprocessors = 132;
constexpr int kThreadsPerMultiprocessor = 2048;
constexpr int kClockKilohertz = 1980000;
constexpr char kDeviceName[] = "pgsim simulated GPU";

// The devices that CUDA_VISIBLE_DEVICES selects, fixed at the first call.
const std::vector<Device*>& visibleDevices();
bool isVisible(int ordinal);
int ordinalOf(const Device& device);

int& currentOrdinal();
bool hasContext(int ordinal);
// Makes the device's context on first use. Returns the error that ends the call, if there is one:
// no such device, no room on it, a sticky error, or a context inherited through fork.
cudaError_t enterContext(int ordinal);
Device& currentDevice();

inline bool isDefault(cudaStream_t handle) {
  return handle == nullptr || handle == cudaStreamLegacy || handle == cudaStreamPerThread;
}
// A default handle means a stream of `device`: its legacy one, or else the calling thread's own.
CUstream_st resolve(cudaStream_t handle, Device& device = currentDevice());
// The stream, ready to be given work.
Stream& streamForWork(cudaStream_t handle);

// Whether CUDA_LAUNCH_BLOCKING makes each launch wait for its kernel.
bool launchesBlock();

cudaError_t stickyError(const Device& device);

// Keeps a failure for cudaGetLastError, and returns `error`.
cudaError_t noted(cudaError_t error);

// Runs the body of a runtime call that needs a working context.
template <class Body>
cudaError_t inContext(Body body) {
  const cudaError_t error = enterContext(currentOrdinal());
  return noted(error == cudaSuccess ? body() : error);
}

// Records that `name` is not simulated, for the job's report and for this thread's next error text.
void refuse(const std::string& name);
const char* refusalText();
// A refused launch that nobody has asked about. It fails the thread's next wait, so that a caller
// who does not check cannot go on to read a result that was never computed.
cudaError_t& uncheckedLaunchError();

// What a call that waited for `device` returns.
cudaError_t resultOfWait(const Device& device);

}  // namespace pgsim::cuda
