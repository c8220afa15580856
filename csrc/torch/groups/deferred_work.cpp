#include "torch/groups/deferred_work.h"

namespace pgsim {

DeferredWork::DeferredWork(std::vector<at::Tensor> results, Timeout limit)
    : results_(std::move(results)),
      limit_(limit),
      future_(c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors())) {}

void DeferredWork::follow(c10::intrusive_ptr<c10d::Work> work) {
  work_ = std::move(work);
  settled_.open();
  if (!work_) {
    return future_->markCompleted(results_);
  }
  try {
    work_->getFuture()->addCallback([future = future_](c10::ivalue::Future& done) {
      done.hasError() ? future->setError(done.exception_ptr())
                      : future->markCompleted(done.value());
    });
  } catch (const c10::Error&) {
    future_->setError(std::current_exception());  // Gloo's sends and receives have none.
  }
}

void DeferredWork::fail(std::exception_ptr error) {
  error_ = std::move(error);
  settled_.open();
  future_->setError(error_);
}

bool DeferredWork::isCompleted() { return settled_.isOpen() && (!work_ || work_->isCompleted()); }

std::exception_ptr DeferredWork::exception() const {
  return !settled_.isOpen() ? nullptr : work_ ? work_->exception() : error_;
}

bool DeferredWork::wait(std::chrono::milliseconds timeout) {
  const Timeout limit = timeout == kNoTimeout ? limit_ : timeout;
  TORCH_CHECK_WITH(DistBackendError, settled_.wait(limit),
                   "Operation timed out: pgsim holds it back");
  if (error_) {
    std::rethrow_exception(error_);
  }
  return !work_ || work_->wait(timeout);
}

int DeferredWork::sourceRank() const {
  return settled_.isOpen() && work_ ? work_->sourceRank() : Work::sourceRank();
}

}  // namespace pgsim
