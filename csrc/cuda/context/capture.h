// What CUDA allows while streams are captured. The rules are those of its programming guide, under
// "Creating a Graph Using Stream Capture", and of the page on cudaThreadExchangeStreamCaptureMode.
#pragma once

#include "core/device/graph.h"
#include "cuda/context/context.h"

// Both share a graph's nodes and what it keeps alive.
struct CUgraph_st {
  pgsim::Device& device;
  std::shared_ptr<pgsim::Graph> graph;
};

namespace pgsim::cuda {

struct CaptureInfo {
  unsigned long long id;
  cudaGraph_t graph;
};

cudaError_t beginCapture(cudaStream_t handle, cudaStreamCaptureMode mode);
cudaError_t endCapture(cudaStream_t handle, cudaGraph_t* graph);
CaptureInfo infoOf(const Capture& capture);
cudaStreamCaptureMode& captureModeOfThread();

// Each of these spoils the captures that forbid the call, and then returns the error.
// For a call that the threads' capture modes are about, such as cudaMalloc.
cudaError_t allowUnsafeCall();
// For one that waits for a stream, or asks about it.
cudaError_t allowWaitFor(const Stream& stream);
cudaError_t allowWaitFor(const Device& device);

// Gives a stream work, or captures it.
cudaError_t submit(cudaStream_t handle, Graph::Issue issue);

}  // namespace pgsim::cuda
