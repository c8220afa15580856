#include "torch/backends/nccl/work.h"

namespace pgsim {

SimulatedWorkNCCL::SimulatedWorkNCCL(const WorkNCCL& work, SimulatedFailure failure)
    : WorkNCCL(work), failure_(std::make_shared<SimulatedFailure>(std::move(failure))) {}

bool SimulatedWorkNCCL::isCompleted() {
  const bool completed = WorkNCCL::isCompleted();
  return failure_->holdsWork() ? exception() != nullptr : completed;
}

std::exception_ptr SimulatedWorkNCCL::checkForNCCLErrors() {
  return failure_->error ? failure_->error : WorkNCCL::checkForNCCLErrors();
}

at::cuda::CUDAEvent eventPendingUntil(std::shared_ptr<Latch> latch) {
  // A stream of its own, because those of torch's pool are shared with the job.
  cudaStream_t stream = nullptr;
  C10_CUDA_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  holdStream(stream, std::move(latch));
  at::cuda::CUDAEvent event;
  event.record(c10::cuda::getStreamFromExternal(stream, c10::cuda::current_device()));
  C10_CUDA_CHECK(cudaStreamDestroy(stream));
  return event;
}

}  // namespace pgsim
