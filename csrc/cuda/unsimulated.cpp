#include "cuda/unsimulated.h"

#include "cuda/nccl_common.h"

namespace pgsim::cuda {

// The driver's code for this is the same.
int refuseRuntimeCall(const char* name) {
  refuse(name);
  return noted(cudaErrorNotSupported);
}

int refuseNcclCall(const char* name) {
  refuse(name);
  return nccl::report({CommError::InvalidUsage, refusalText()});
}

}  // namespace pgsim::cuda
