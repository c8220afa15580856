// No wheel that torch needs ships nvml.h, so the types in use are declared here, as pynvml has
// them.
#pragma once

#include <cstdio>

#include "cuda/context/context.h"

namespace pgsim::nvml {

enum Result {
  kSuccess = 0,
  kInvalidArgument = 2,
  kNotSupported = 3,
  kNotFound = 6,
  kInsufficientSize = 7,
  kGpuIsLost = 15,
};

// A device that has fallen off the bus answers nothing, to any process of its host.
template <class Body>
Result ask(Device* device, Body body) {
  if (device == nullptr) {
    return kInvalidArgument;
  }
  return Host::isLost(*device) ? kGpuIsLost : body();
}

template <class Value>
Result answer(Device* device, Value* to, std::type_identity_t<Value> value) {
  return ask(device, [&] {
    *to = value;
    return kSuccess;
  });
}

inline Result lack(Device* device) {
  return ask(device, [] { return kNotSupported; });
}

inline Result copyText(const std::string& text, char* to, unsigned length) {
  std::snprintf(to, length, "%s", text.c_str());
  return text.size() < length ? kSuccess : kInsufficientSize;
}

}  // namespace pgsim::nvml
