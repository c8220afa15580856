#include "cuda/context/capture.h"

#include <list>
#include <thread>
#include <utility>

namespace pgsim::cuda {
namespace {

struct OpenCapture {
  std::shared_ptr<Capture> capture;
  const Stream* origin;
  CaptureInfo info;
  cudaStreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
};

struct OpenCaptures {
  std::mutex mutex;  // Guards both.
  std::list<OpenCapture> all;
  unsigned long long lastId = 0;
};

OpenCaptures& openCaptures() {
  static auto& captures = *new OpenCaptures;
  return captures;
}

template <class Predicate>
cudaError_t spoilThoseThat(Predicate forbids) {
  cudaError_t error = cudaSuccess;
  if (Capture::isAnyUnderWay()) {
    const std::lock_guard lock(openCaptures().mutex);
    for (const OpenCapture& open : openCaptures().all) {
      if (forbids(open)) {
        open.capture->isInvalid = true;
        error = cudaErrorStreamCaptureUnsupported;
      }
    }
  }
  return error;
}

}  // namespace

cudaError_t beginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  const auto [device, stream] = resolve(handle);
  if (&stream == &device.defaultStream()) {
    return cudaErrorStreamCaptureUnsupported;
  }
  if (Capture::of(stream)) {
    return cudaErrorIllegalState;
  }
  const auto capture = Capture::begin(stream);
  const std::lock_guard lock(openCaptures().mutex);
  const CaptureInfo info{++openCaptures().lastId, new CUgraph_st{device, capture->graph}};
  openCaptures().all.push_back({capture, &stream, info, mode});
  return cudaSuccess;
}

cudaError_t endCapture(cudaStream_t handle, cudaGraph_t* graph) {
  *graph = nullptr;
  const Stream& stream = resolve(handle).stream;
  const auto capture = Capture::of(stream);
  std::unique_lock lock(openCaptures().mutex);
  const auto found = std::ranges::find(openCaptures().all, capture, &OpenCapture::capture);
  if (found == openCaptures().all.end()) {
    return cudaErrorIllegalState;
  }
  if (found->origin != &stream) {
    capture->isInvalid = true;
    return cudaErrorStreamCaptureUnmatched;
  }
  const bool isOwnThread =
      found->mode == cudaStreamCaptureModeRelaxed || found->thread == std::this_thread::get_id();
  std::unique_ptr<CUgraph_st> result(found->info.graph);
  openCaptures().all.erase(found);
  lock.unlock();

  const bool isJoined = capture->end();
  // An event may keep the capture for ever, and must not keep the graph.
  result->graph = std::make_shared<Graph>(std::exchange(*capture->graph, {}));
  if (!isOwnThread) {
    return cudaErrorStreamCaptureWrongThread;
  }
  if (capture->isInvalid) {
    return cudaErrorStreamCaptureInvalidated;
  }
  *graph = isJoined ? result.release() : nullptr;
  return isJoined ? cudaSuccess : cudaErrorStreamCaptureUnjoined;
}

CaptureInfo infoOf(const Capture& capture) {
  const std::lock_guard lock(openCaptures().mutex);
  for (const OpenCapture& open : openCaptures().all) {
    if (open.capture.get() == &capture) {
      return open.info;
    }
  }
  return {};
}

cudaStreamCaptureMode& captureModeOfThread() {
  thread_local cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  return mode;
}

cudaError_t allowUnsafeCall() {
  return spoilThoseThat([](const OpenCapture& open) {
    const cudaStreamCaptureMode mine = captureModeOfThread();
    if (mine == cudaStreamCaptureModeRelaxed || open.mode == cudaStreamCaptureModeRelaxed) {
      return false;
    }
    return open.thread == std::this_thread::get_id() ||
           (mine == cudaStreamCaptureModeGlobal && open.mode == cudaStreamCaptureModeGlobal);
  });
}

cudaError_t allowWaitFor(const Stream& stream) {
  if (const auto capture = Capture::of(stream)) {
    capture->isInvalid = true;
    return cudaErrorStreamCaptureUnsupported;
  }
  return allowUnsafeCall();
}

cudaError_t allowWaitFor(const Device& device) {
  return spoilThoseThat(
      [&](const OpenCapture& open) { return &open.info.graph->device == &device; });
}

cudaError_t submit(cudaStream_t handle, Graph::Issue issue) {
  Stream& stream = resolve(handle).stream;
  const auto capture = Capture::of(stream);
  if (!capture) {
    issue(streamForWork(handle));
    return cudaSuccess;
  }
  capture->add(stream, std::move(issue));
  return capture->isInvalid ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
}

}  // namespace pgsim::cuda
