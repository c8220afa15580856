#include "torch/operators/host_call.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/CPUAllocator.h>

#include <cstring>

#include "core/device/full_size.h"
#include "torch/operators/dropping.h"
#include "torch/operators/widening.h"

namespace pgsim {
namespace {

c10::Storage hostStorage(c10::DataPtr data, size_t bytes) {
  return {c10::Storage::use_byte_size_t{}, bytes, std::move(data), c10::GetCPUAllocator(),
          /*resizable=*/true};
}

c10::Storage borrowStorage(const c10::Storage& storage) {
  return hostStorage({storage.mutable_data(), c10::kCPU}, storage.nbytes());
}

// calloc's pages cost nothing until they are touched, and a view may use few of its storage's.
c10::Storage zeroedStorageLike(const c10::Storage& storage) {
  constexpr size_t kAlignment = 64;
  size_t room = storage.nbytes() + kAlignment;
  void* block = std::calloc(room, 1);
  TORCH_CHECK(block != nullptr, "pgsim: the host is out of memory");
  void* aligned = block;
  std::align(kAlignment, storage.nbytes(), aligned, room);
  return hostStorage({aligned, block, &std::free, c10::kCPU}, storage.nbytes());
}

at::Tensor shapedLike(at::Tensor view, const at::Tensor& like) {
  view.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides(),
                                                    like.storage_offset());
  if (like.is_conj() || like.is_neg()) {
    view._set_conj(like.is_conj());
    view._set_neg(like.is_neg());
  }
  return view;
}

at::Tensor viewOn(c10::Storage storage, const at::Tensor& like) {
  return shapedLike(
      at::detail::make_tensor<c10::TensorImpl>(
          std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), like.dtype()),
      like);
}

// Making a view costs as much as a small kernel, so those that nothing else holds are used again.
constexpr size_t kMaxSpareViews = 256;

std::vector<at::Tensor>& spareViews() {
  // Leaked, as operators also run while a thread's objects are being destroyed.
  thread_local std::vector<at::Tensor>* spare = nullptr;
  return *(spare != nullptr ? spare : spare = new std::vector<at::Tensor>);
}

at::Tensor reuseSpareView(const at::Tensor& like) {
  std::vector<at::Tensor>& spare = spareViews();
  at::Tensor view = std::move(spare.back());
  spare.pop_back();
  view.storage().set_data_ptr_noswap({like.storage().mutable_data(), c10::kCPU});
  view.storage().set_nbytes(like.storage().nbytes());
  if (view.dtype() != like.dtype()) {
    view.unsafeGetTensorImpl()->set_storage_and_dtype(view.storage(), like.dtype());
  }
  return shapedLike(std::move(view), like);
}

// Whether `result` already is what `onDevice` is to hold.
bool isSameMemory(const at::Tensor& onDevice, const at::Tensor& result) {
  return onDevice.const_data_ptr() == result.const_data_ptr() &&
         onDevice.sizes() == result.sizes() && onDevice.strides() == result.strides() &&
         onDevice.dtype() == result.dtype() && !result.is_conj() && !result.is_neg();
}

}  // namespace

bool isPlain(const at::Tensor& tensor) {
  return tensor.layout() == c10::kStrided && !tensor.is_quantized() && !tensor.is_nested();
}

void forEachTensor(const c10::IValue& value, c10::function_ref<void(const at::Tensor&)> visit) {
  if (value.isTensor() && value.toTensor().defined()) {
    visit(value.toTensor());
  } else if (value.isTensorList() || value.isOptionalTensorList()) {
    for (const c10::IValue& element : value.toListRef()) {
      forEachTensor(element, visit);
    }
  }
}

at::Tensor hostViewOf(const at::Tensor& onDevice) {
  const PlainKernelScope scope;
  return viewOn(borrowStorage(onDevice.storage()), onDevice);
}

Delivery::Delivery(const at::Tensor& onDevice, at::Tensor result) : result_(std::move(result)) {
  const bool sameBytes =
      onDevice.strides() == result_.strides() && result_.is_non_overlapping_and_dense() &&
      onDevice.dtype() == result_.dtype() && onDevice.is_conj() == result_.is_conj() &&
      onDevice.is_neg() == result_.is_neg() && !result_._is_zerotensor();
  if (isDropped(onDevice)) {
    bytesTo_ = onDevice.mutable_data_ptr();
    droppedBytes_ = onDevice.is_non_overlapping_and_dense() ? onDevice.nbytes() : 0;
    result_.reset();
  } else if (sameBytes) {
    bytesTo_ = onDevice.mutable_data_ptr();
  } else {
    view_ = hostViewOf(onDevice);
  }
}

void Delivery::run() const {
  if (!result_.defined()) {
    dropValues(bytesTo_, droppedBytes_);
  } else if (view_.defined()) {
    const PlainKernelScope scope;
    view_.copy_(result_);
  } else if (result_.numel() != 0) {
    std::memcpy(bytesTo_, result_.const_data_ptr(), result_.nbytes());
  }
}

HostCall::HostCall(const c10::OperatorHandle& op, const Stack& arguments, Data data, uint64_t seed)
    : op_(op), key_(data == Data::Meta ? c10::DispatchKey::Meta : c10::DispatchKey::CPU) {
  // Plain views need no kernel, and only inference mode changes how they are made.
  std::optional<PlainKernelScope> scope;
  if (data != Data::Device || c10::InferenceMode::is_enabled()) {
    scope.emplace();
  }
  stack_.reserve(arguments.size());
  for (const c10::IValue& argument : arguments) {
    if (argument.isDevice()) {
      stack_.emplace_back(c10::Device(data == Data::Meta ? c10::kMeta : c10::kCPU));
    } else if (argument.isGenerator()) {
      stack_.push_back(data == Data::Meta ? c10::IValue() : at::detail::createCPUGenerator(seed));
    } else {
      stack_.push_back(
          mapTensors(argument, [&](const at::Tensor& tensor) { return restate(tensor, data); }));
    }
  }
}

at::Tensor HostCall::restate(const at::Tensor& tensor, Data data) {
  if (tensor.is_cpu()) {
    if (data != Data::Deferred) {
      return tensor;
    }
    at::Tensor copy = tensor.clone();
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
      copy.unsafeGetTensorImpl()->set_wrapped_number(true);
    }
    return copy;
  }
  View& view = views_[tensor.unsafeGetTensorImpl()];
  if (!view.tensor.defined()) {
    TORCH_CHECK(tensor.numel() == 0 || tensor.storage().data() != nullptr, op_.operator_name(),
                " was given a tensor whose storage has been freed");
    if (data == Data::Meta) {
      view.data = nullptr;
      return view.tensor = at::detail::empty_strided_meta(tensor.sizes(), tensor.strides(),
                                                          tensor.scalar_type());
    }
    c10::Storage& storage = storages_[tensor.storage().unsafeGetStorageImpl()];
    if (!storage && data == Data::Device && !spareViews().empty()) {
      view.tensor = reuseSpareView(tensor);
      storage = view.tensor.storage();
    } else {
      if (!storage) {
        const bool real = data == Data::Device || data == Data::Deferred;
        storage = real ? borrowStorage(tensor.storage()) : zeroedStorageLike(tensor.storage());
      }
      view.tensor = viewOn(storage, tensor);
    }
    view.data = storage.data();
    if (data == Data::Deferred) {
      view.original = viewOn(borrowStorage(storage), tensor);
    }
    if (data == Data::Ones) {
      view.tensor.fill_(1);
    }
  }
  return view.tensor;
}

void HostCall::run() {
  const PlainKernelScope scope;
  if (key_ != c10::DispatchKey::CPU || !runWidened(op_, stack_)) {
    op_.redispatchBoxed(c10::DispatchKeySet(key_), &stack_);
  }
}

void HostCall::reseed(uint64_t seed) {
  for (c10::IValue& argument : stack_) {
    if (argument.isGenerator()) {
      argument = at::detail::createCPUGenerator(seed);
    }
  }
}

void HostCall::recycle() {
  stack_.clear();
  std::ranges::fill(storages_, c10::Storage());
  std::vector<at::Tensor>& spare = spareViews();
  for (View& view : views_) {
    const at::Tensor& tensor = view.tensor;
    if (spare.size() < kMaxSpareViews && tensor.use_count() == 1 && tensor.storage().unique() &&
        tensor.storage().data() == view.data && !tensor.is_conj() && !tensor.is_neg() &&
        !tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
      spare.push_back(std::move(view.tensor));
    }
  }
}

HostCall::Results HostCall::shapeResults(const Stack& arguments, c10::Device device,
                                         std::span<const at::Tensor> lent) const {
  Results results;
  const c10::impl::ExcludeDispatchKeyGuard belowAutograd(
      c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  // An operator returns few of its arguments, so a list will do.
  c10::SmallVector<std::pair<const c10::TensorImpl*, at::Tensor>, 8> argumentOfView;
  for (const c10::IValue& argument : arguments) {
    forEachTensor(argument, [&](const at::Tensor& tensor) {
      const View* found = views_.find(tensor.unsafeGetTensorImpl());
      if (found == nullptr) {
        return;
      }
      const at::Tensor& view = found->tensor;
      if (!stack_.empty()) {
        argumentOfView.emplace_back(view.unsafeGetTensorImpl(), tensor);
      }
      const bool moved = view.storage().data() != found->data;
      if (view.sizes() != tensor.sizes() || view.strides() != tensor.strides()) {
        tensor.resize_(view.sizes());
        // Strides with gaps need more memory than resize_ gives.
        if (!moved || view.is_non_overlapping_and_dense()) {
          tensor.as_strided_(view.sizes(), view.strides());
        }
      }
      if (moved) {
        results.ofMovedArguments.push_back({tensor, view});
      } else if (view.is_conj() != tensor.is_conj()) {
        tensor._set_conj(view.is_conj());
      }
    });
  }

  for (const c10::IValue& value : stack_) {
    results.values.push_back(mapTensors(value, [&](const at::Tensor& result) {
      for (const auto& [view, argument] : argumentOfView) {
        if (view == result.unsafeGetTensorImpl()) {
          return argument;
        }
      }
      if (!isPlain(result)) {
        return result.to(device);
      }
      for (const at::Tensor& candidate : lent) {
        if (isSameMemory(candidate, result) && candidate.use_count() == 1) {
          return candidate;
        }
      }
      const auto options = result.options().device(device);
      at::Tensor onDevice = result.is_non_overlapping_and_dense()
                                ? at::empty_strided(result.sizes(), result.strides(), options)
                                : at::empty(result.sizes(), options);
      results.newTensors.push_back(onDevice);
      results.ofNewTensors.push_back({onDevice, result});
      return onDevice;
    }));
  }
  return results;
}

std::vector<at::Tensor> HostCall::newResults() const {
  std::vector<at::Tensor> results;
  for (const c10::IValue& value : stack_) {
    forEachTensor(value, [&](const at::Tensor& result) {
      if (std::none_of(views_.begin(), views_.end(),
                       [&](const auto& view) { return view.tensor.is_same(result); })) {
        results.push_back(result);
      }
    });
  }
  return results;
}

bool HostCall::hasOnlyPlainResults() const { return std::ranges::all_of(newResults(), isPlain); }

void HostCall::runInto(const std::vector<at::Tensor>& resultViews) {
  const PlainKernelScope scope;
  run();
  const std::vector<at::Tensor> results = newResults();
  const auto deliver = [&](const at::Tensor& to, const at::Tensor& from) {
    TORCH_CHECK(to.sizes() == from.sizes(), "pgsim cannot queue ", op_.operator_name(),
                ": the shape of its result depends on the values of its inputs");
    Delivery(to, from).run();
  };
  TORCH_INTERNAL_ASSERT(results.size() == resultViews.size());
  for (size_t i = 0; i < results.size(); ++i) {
    deliver(resultViews[i], results[i]);
  }
  for (const View& view : views_) {
    if (view.tensor.const_data_ptr() != view.original.const_data_ptr() ||
        view.tensor.sizes() != view.original.sizes() ||
        view.tensor.strides() != view.original.strides()) {
      deliver(view.original, view.tensor.clone());
    }
  }
}

}  // namespace pgsim
