// cmake/unsimulated.cmake gives every function in the vendors' headers a weak definition with these
// macros. Where the stand-in has no real one, the call fails by name and never reaches the vendor.
#pragma once

namespace pgsim::cuda {
int refuseRuntimeCall(const char* name);
int refuseDriverCall(const char* name);
int refuseNcclCall(const char* name);
int refuseProfilerCall(const char* name);
}  // namespace pgsim::cuda

#define PGSIM_UNSIMULATED(refusal, name) \
  extern "C" __attribute__((weak)) int name() { return pgsim::cuda::refusal(#name); }
