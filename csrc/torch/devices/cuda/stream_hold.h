#pragma once

#include <c10/cuda/CUDAException.h>

#include <memory>

#include "core/base/latch.h"

namespace pgsim {

// Holds up a real or a simulated stream until `latch` opens.
inline void holdStream(cudaStream_t stream, std::shared_ptr<Latch> latch) {
  using Argument = std::shared_ptr<Latch>;
  auto argument = std::make_unique<Argument>(std::move(latch));
  C10_CUDA_CHECK(cudaLaunchHostFunc(
      stream,
      [](void* held) { (*std::unique_ptr<Argument>(static_cast<Argument*>(held)))->wait(); },
      argument.get()));
  argument.release();
}

}  // namespace pgsim
