// The runtime's graphs, as far as capture makes them. Building or editing one by hand is refused.
#include "cuda/context/capture.h"

using namespace pgsim;
using namespace pgsim::cuda;

struct CUgraphExec_st : GraphRunner {
  using GraphRunner::GraphRunner;
};

struct CUuserObject_st {
  void* data;
  cudaHostFn_t destroy;
  std::atomic<unsigned> references;
};

extern "C" {

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  return inContext([&] { return beginCapture(handle, mode); });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  return noted(endCapture(handle, graph));
}

// The stream's place in the graph is left empty: only calls that edit a graph by hand could use it.
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** dependencies,
                                     const cudaGraphEdgeData** edges, size_t* dependencyCount) {
  const auto capture = Capture::isAnyUnderWay() ? Capture::of(resolve(handle).stream) : nullptr;
  if (!capture) {
    *status = cudaStreamCaptureStatusNone;
    return cudaSuccess;
  }
  const auto give = []<class Value>(Value* place, std::type_identity_t<Value> value) {
    if (place != nullptr) {
      *place = value;
    }
  };
  *status = capture->isInvalid ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
  give(id, infoOf(*capture).id);
  give(graph, infoOf(*capture).graph);
  give(dependencies, nullptr);
  give(edges, nullptr);
  give(dependencyCount, 0);
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(handle, status);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(captureModeOfThread(), *mode);
  return cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  if (nodes != nullptr) {
    refuse("cudaGraphGetNodes");
    return noted(cudaErrorNotSupported);
  }
  *count = std::ranges::count(graph->graph->nodes, true, &Graph::Node::isWork);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long) {
  return inContext([&] {
    *executable = new CUgraphExec_st(graph->device, graph->graph);
    return cudaSuccess;
  });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
  return inContext([&] {
    if (const Stream& stream = resolve(handle).stream; Capture::of(stream)) {
      return allowWaitFor(stream);
    }
    executable->launch(streamForWork(handle));
    return launchesBlock() ? cudaStreamSynchronize(handle) : cudaSuccess;
  });
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* object, void* data, cudaHostFn_t destroy,
                                 unsigned references, unsigned) {
  *object = new CUuserObject_st{data, destroy, references};
  return cudaSuccess;
}

cudaError_t cudaUserObjectRetain(cudaUserObject_t object, unsigned count) {
  object->references += count;
  return cudaSuccess;
}

cudaError_t cudaUserObjectRelease(cudaUserObject_t object, unsigned count) {
  if ((object->references -= count) == 0) {
    object->destroy(object->data);
    delete object;
  }
  return cudaSuccess;
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned count,
                                      unsigned flags) {
  static std::mutex mutex;  // Several threads may capture into one graph.
  const std::lock_guard lock(mutex);
  if ((flags & cudaGraphUserObjectMove) == 0) {
    cudaUserObjectRetain(object, count);
  }
  graph->graph->keepsAlive.emplace_back(
      object, [count](cudaUserObject_t held) { cudaUserObjectRelease(held, count); });
  return cudaSuccess;
}
}
