// torch_npu binds its CANN functions when it loads, so cmake/npu_parts.cmake gives each a weak
// definition with this macro. Where the stand-in has no real one, the call fails by name.
#pragma once

namespace pgsim::cann {
int refuseCall(const char* name);
}

#define PGSIM_UNSIMULATED(name) \
  extern "C" __attribute__((weak)) int name() { return pgsim::cann::refuseCall(#name); }
