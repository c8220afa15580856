#pragma once

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "core/base/latch.h"

namespace pgsim {

// Stands for a call that has not reached its backend yet, or never will.
class DeferredWork : public c10d::Work {
 public:
  // Past `limit`, wait() gives up.
  explicit DeferredWork(std::vector<at::Tensor> results, Timeout limit = {});

  // Call one of these, once. A null work counts as a success.
  void follow(c10::intrusive_ptr<c10d::Work> work);
  void fail(std::exception_ptr error);

  bool isCompleted() override;
  bool isSuccess() const override { return !exception(); }
  std::exception_ptr exception() const override;
  bool wait(std::chrono::milliseconds timeout) override;
  int sourceRank() const override;
  std::vector<at::Tensor> result() override { return results_; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return future_; }

 private:
  const std::vector<at::Tensor> results_;
  const Timeout limit_;
  const c10::intrusive_ptr<c10::ivalue::Future> future_;

  Latch settled_;  // Publishes the two below.
  c10::intrusive_ptr<c10d::Work> work_;
  std::exception_ptr error_;
};

}  // namespace pgsim
