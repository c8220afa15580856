// Spares a large result its copy to the device. Training repeats its shapes, so the result of a
// call is allocated on the device beforehand, and lent to the CPU kernel as the same allocation
// that became the result last time. A wrong forecast only costs the copy.
#pragma once

#include <mutex>

#include "torch/operators/host_allocator.h"
#include "torch/operators/host_call.h"

namespace pgsim {

class ResultForecast {
 public:
  struct Prepared {
    size_t key;
    bool isKnown = false;
    std::vector<at::Tensor> tensors{};
    std::vector<HostAllocation> loans{};
  };

  // Call before taking the stream: the allocator may wait for it.
  Prepared prepare(const Stack& arguments, c10::Device device);
  void learn(size_t key, const std::vector<at::Tensor>& results,
             const std::vector<HostAllocation>& allocations);

 private:
  struct Result {
    size_t ordinal;
    size_t bytes;
    c10::DimVector sizes;
    c10::DimVector strides;
    at::ScalarType type;
  };

  std::mutex mutex_;  // Guards known_.
  ska::flat_hash_map<size_t, std::shared_ptr<const std::vector<Result>>> known_;
};

}  // namespace pgsim
