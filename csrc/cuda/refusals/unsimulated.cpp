#include "cuda/refusals/unsimulated.h"

#include "cuda/nccl/common.h"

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

// The profiler goes on without the device. CUPTI 13.2 itself would recurse without end, as it
// needs the driver's private tables even to name an error.
int refuseProfilerCall(const char*) {
  constexpr int kCuptiErrorNotSupported = 27;
  return kCuptiErrorNotSupported;
}

}  // namespace pgsim::cuda

extern "C" int cuptiGetResultString(int, const char** text) {
  *text = "pgsim does not simulate CUPTI";
  return 0;
}
