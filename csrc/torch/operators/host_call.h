// One call of a device operator, restated for its CPU kernel.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/core/InferenceMode.h>

#include <span>

#include "torch/operators/address_map.h"

namespace pgsim {

using Stack = torch::jit::Stack;

// Hides this thread's operators from the profiler and from other observers.
class UnobservedScope {
 public:
  UnobservedScope() {
    // Switching them costs as much as a small kernel.
    if (at::hasCallbacks() && at::isRecordFunctionEnabled()) {
      guard_.emplace(false);
    }
  }

 private:
  std::optional<at::RecordFunctionGuard> guard_;
};

// Hides the calling thread's autograd, autocast, modes and profiler from a CPU kernel, so that it
// does the same there as on a stream's thread.
class PlainKernelScope {
  const c10::InferenceMode inference_{false};
  const c10::AutoGradMode gradients_{false};
  const c10::impl::ForceDispatchKeyGuard keys_{
      c10::default_included_set,
      c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView};
  const UnobservedScope unobserved_;
};

// Calls `visit` on every defined tensor in a value, which may be a list.
void forEachTensor(const c10::IValue& value, c10::function_ref<void(const at::Tensor&)> visit);

// The same value with `function` of each of those in its place.
template <class Function>
c10::IValue mapTensors(const c10::IValue& value, Function function) {
  if (value.isTensor()) {
    return value.toTensor().defined() ? c10::IValue(function(value.toTensor())) : value;
  }
  if (!value.isTensorList() && !value.isOptionalTensorList()) {
    return value;
  }
  c10::impl::GenericList mapped(value.toList().elementType());
  mapped.reserve(value.toListRef().size());
  for (const c10::IValue& element : value.toListRef()) {
    mapped.push_back(mapTensors(element, function));
  }
  return mapped;
}

// Neither sparse, quantized nor nested.
bool isPlain(const at::Tensor& tensor);

// The same memory as a CPU tensor, which keeps none of it alive.
at::Tensor hostViewOf(const at::Tensor& onDevice);

// A result that is on the host, and the device memory that it belongs in.
class Delivery {
 public:
  // It keeps nothing of `onDevice` alive.
  Delivery(const at::Tensor& onDevice, at::Tensor result);
  void run() const;

 private:
  at::Tensor result_;
  // The destination: an address if the bytes can go as they are, and else a view.
  void* bytesTo_ = nullptr;
  size_t droppedBytes_ = 0;
  at::Tensor view_;
};

// Holds no device tensor and no Python object, so it may run and die on a stream's thread. As on a
// real device, only the order of the stream keeps the memory that it uses alive.
class HostCall {
 public:
  enum class Data {
    Device,    // The device's memory, for a call that runs before the operator returns.
    Deferred,  // The same with copies of the host's tensors, for a call that runs later.
    Zeros,     // Stand-in values, to learn the results' shapes before the real values exist.
    Ones,
    Meta,  // None, for the meta kernel. It may take the GIL.
  };

  // What the operator returns, and the copies that fill it.
  struct Results {
    Stack values;
    std::vector<at::Tensor> newTensors;
    std::vector<Delivery> ofNewTensors;
    std::vector<Delivery> ofMovedArguments;
  };

  // `seed` feeds the operator's generator argument, if it has one.
  HostCall(const c10::OperatorHandle& op, const Stack& arguments, Data data, uint64_t seed);

  void reseed(uint64_t seed);
  void run();
  // Keeps its views for this thread's later calls. Nothing else may be called afterwards.
  void recycle();

  // After run(): gives the device tensors among `arguments` the shapes that the kernel gave their
  // views, and allocates the operator's results on `device`, unless they are in `lent`.
  Results shapeResults(const Stack& arguments, c10::Device device,
                       std::span<const at::Tensor> lent = {}) const;
  // After run(): the results that are none of the arguments.
  std::vector<at::Tensor> newResults() const;
  // After run(): whether every result is plain.
  bool hasOnlyPlainResults() const;

  // Runs a deferred call whose new results have been allocated beforehand.
  void runInto(const std::vector<at::Tensor>& resultViews);

 private:
  struct View {
    at::Tensor tensor;
    const void* data;
    at::Tensor original;  // Of a deferred call: the view as it was before the kernel ran.
  };

  at::Tensor restate(const at::Tensor& tensor, Data data);

  c10::OperatorHandle op_;
  c10::DispatchKey key_;
  Stack stack_;  // The arguments, and after run() the results.
  // Keyed by the addresses of the device's objects, which are never followed. Tensors that share a
  // storage share its stand-in, so that the kernel's overlap checks still work.
  AddressMap<View> views_;
  AddressMap<c10::Storage> storages_;
};

}  // namespace pgsim
