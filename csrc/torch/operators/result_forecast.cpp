#include "torch/operators/result_forecast.h"

#include <ATen/ops/empty_strided.h>
#include <c10/util/hash.h>

namespace pgsim {
namespace {

// For each operator. A job whose shapes never repeat starts again from none.
constexpr size_t kMaxForecasts = 256;

void hashShape(const c10::IValue& value, size_t& key) {
  if (value.isTensor() && value.toTensor().defined()) {
    const at::Tensor& tensor = value.toTensor();
    key = c10::hash_combine(key, static_cast<size_t>(tensor.scalar_type()) << 8 | tensor.dim());
    for (const int64_t size : tensor.sizes()) {
      key = c10::hash_combine(key, size);
    }
  } else if (value.isList()) {
    for (const c10::IValue& element : value.toListRef()) {
      hashShape(element, key);
    }
  } else {
    key = c10::hash_combine(key, value.isInt() ? value.toInt() : value.isBool() && value.toBool());
  }
}

}  // namespace

ResultForecast::Prepared ResultForecast::prepare(const Stack& arguments, c10::Device device) {
  Prepared prepared{0};
  for (const c10::IValue& argument : arguments) {
    hashShape(argument, prepared.key);
  }
  std::unique_lock lock(mutex_);
  const auto found = known_.find(prepared.key);
  if (found == known_.end()) {
    return prepared;
  }
  const auto results = found->second;
  lock.unlock();
  prepared.isKnown = true;
  const c10::impl::ExcludeDispatchKeyGuard belowAutograd(
      c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  for (const Result& result : *results) {
    prepared.tensors.push_back(
        at::empty_strided(result.sizes, result.strides, at::dtype(result.type).device(device)));
    prepared.loans.push_back(
        {result.ordinal, result.bytes, prepared.tensors.back().mutable_data_ptr()});
  }
  return prepared;
}

void ResultForecast::learn(size_t key, const std::vector<at::Tensor>& results,
                           const std::vector<HostAllocation>& allocations) {
  std::vector<Result> learnt;
  for (const at::Tensor& result : results) {
    if (!isPlain(result) || !result.is_non_overlapping_and_dense()) {
      continue;
    }
    // An address may have been used before, so the last allocation there is the one.
    const auto made =
        std::find_if(allocations.rbegin(), allocations.rend(),
                     [&](HostAllocation at) { return at.data == result.const_data_ptr(); });
    if (made != allocations.rend() && made->bytes == result.nbytes()) {
      learnt.push_back({made->ordinal, made->bytes, c10::DimVector(result.sizes()),
                        c10::DimVector(result.strides()), result.scalar_type()});
    }
  }
  const std::lock_guard lock(mutex_);
  if (known_.size() >= kMaxForecasts) {
    known_.clear();
  }
  known_[key] = std::make_shared<const std::vector<Result>>(std::move(learnt));
}

}  // namespace pgsim
