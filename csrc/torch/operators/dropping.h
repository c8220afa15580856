// What an operator does at full size, when some of its tensors hold no values.
#pragma once

#include <unordered_set>

#include "core/device/stream.h"
#include "torch/operators/host_call.h"

namespace pgsim {

// A view of such a tensor holds none either, however small it is.
bool isDropped(const at::Tensor& tensor);
bool holdsDropped(const Stack& values);

// For one operator. Where a result does hold values, they are as if each dropped one were 1.
class DroppingKernel {
 public:
  struct Skipped {
    Stack results;
    Stream::Task settle;  // Gives the results their values, or throws. It holds no device tensor.
  };

  explicit DroppingKernel(const c10::OperatorHandle& op);

  // Empty if the operator has to run all the same, on `withStandIns` of its arguments.
  std::optional<Skipped> skip(const Stack& arguments, c10::Device device) const;
  Stack withStandIns(const Stack& arguments) const;
  // Follows what is computed from dropped values, and tells the job if that is an index or a shape.
  void trace(const Stack& arguments, const Stack& results, bool givesShape) const;

 private:
  HostCall shapesOf(const Stack& arguments) const;
  // Throws what the kernel would for these shapes and types.
  void checkOnce(const Stack& arguments) const;
  template <class Visit>
  void forEachWritten(const Stack& arguments, Visit visit) const;

  const c10::OperatorHandle op_;
  const bool isInPlace_;
  mutable std::atomic<bool> hasTold_{false};
  mutable std::mutex mutex_;
  // The hashes of the shapes and types that it has checked, as checking is slow.
  mutable std::unordered_set<size_t> accepted_;
};

}  // namespace pgsim
