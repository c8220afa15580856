#include "torch/bindings.h"

PYBIND11_MODULE(pgsim_torch, module) { pgsim::bindShared(module); }
