#include "cuda/unsimulated.h"

#include "cuda/nccl_common.h"

namespace pgsim::cuda {

int refuseRuntimeCall(const char* name) {
  refuse(name);
  return noted(cudaErrorNotSupported);
}

// The same code, but the driver leaves the runtime's last error alone.
int refuseDriverCall(const char* name) {
  refuse(name);
  return cudaErrorNotSupported;
}

int refuseNcclCall(const char* name) {
  refuse(name);
  return nccl::report({CommError::InvalidUsage, refusalText()});
}

}  // namespace pgsim::cuda
