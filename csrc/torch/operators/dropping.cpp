#include "torch/operators/dropping.h"

#include <ATen/ops/full.h>
#include <c10/util/hash.h>
#include <malloc.h>

#include "core/device/full_size.h"
#include "core/record/job.h"
#include "torch/operators/operators.h"

namespace pgsim {
namespace {

// Positive, as checks expect, and inside the bounds that `trunc_normal_` draws until it meets. It
// is the least normal float16.
constexpr double kComparedValue = 0x1p-14;

bool isReal(const at::Tensor& tensor) { return tensor.is_floating_point() || tensor.is_complex(); }

bool anyTensorOf(const Stack& values, c10::function_ref<bool(const at::Tensor&)> test) {
  bool found = false;
  for (const c10::IValue& value : values) {
    forEachTensor(value, [&](const at::Tensor& tensor) { found = found || test(tensor); });
  }
  return found;
}

bool isDroppedOnDevice(const at::Tensor& tensor) { return !tensor.is_cpu() && isDropped(tensor); }

class Storages {
 public:
  bool has(const at::Tensor& tensor) {
    const std::lock_guard lock(mutex_);
    return tensor.has_storage() && storages_.contains(tensor.storage().unsafeGetStorageImpl());
  }

  void add(const at::Tensor& tensor) {
    const std::lock_guard lock(mutex_);
    if (storages_.size() >= nextSweep_) {
      std::erase_if(storages_, [](const auto& entry) { return entry.second.expired(); });
      nextSweep_ = 2 * storages_.size() + 1024;
    }
    if (tensor.has_storage()) {
      storages_.try_emplace(tensor.storage().unsafeGetStorageImpl(),
                            tensor.storage().getWeakStorageImpl());
    }
  }

 private:
  std::mutex mutex_;
  // A weak reference keeps the address from passing to another storage.
  std::unordered_map<const void*, c10::weak_intrusive_ptr<c10::StorageImpl>> storages_;
  size_t nextSweep_ = 0;
};

// Their values come from dropped ones.
Storages& derivedStorages() {
  static auto& storages = *new Storages;
  return storages;
}

// They hold dropped floats or their bits, so a view of one as integers has no values either.
Storages& droppedStorages() {
  static auto& storages = *new Storages;
  return storages;
}

bool isMask(const at::Tensor& tensor) { return tensor.scalar_type() == at::kBool; }

// `isFresh` if it had no values before the operator.
void settle(const at::Tensor& view, bool isFresh) {
  const PlainKernelScope scope;
  const bool isZeroed =
      isDropped(view) || (isFresh && c10::isIntegralType(view.scalar_type(), false));
  if (isZeroed && view.is_non_overlapping_and_dense()) {
    dropValues(view.mutable_data_ptr(), view.nbytes());
  } else if (isFresh && !isDropped(view)) {
    view.fill_(!isZeroed);
  } else if (!isDropped(view) && view.is_floating_point() && view.itemsize() > 1) {
    view.nan_to_num_(1, 1, 1);  // It may have come straight from the allocator.
  }
}

// Integers are real, so an index that is out of range still fails the device, as in an embedding or
// a loss. Empty for other operators.
Stream::Task checkOfIndices(const c10::OperatorHandle& op, const Stack& arguments) {
  const bool isLoss = isOneOf(op, {"aten::nll_loss_forward"});
  if (!isLoss && !isOneOf(op, {"aten::index_select", "aten::gather"})) {
    return {};
  }
  const at::Tensor& indices = arguments[isLoss ? 1 : 2].toTensor();
  return [view = indices.is_cpu() ? indices.clone() : hostViewOf(indices),
          end = arguments[0].toTensor().size(isLoss ? -1 : arguments[1].toInt()),
          ignored = isLoss ? arguments[4].toInt() : 0] {
    const PlainKernelScope scope;
    const at::Tensor isBad = view.lt(0).logical_or(view.ge(end)).logical_and(view.ne(ignored));
    TORCH_CHECK_INDEX(!isBad.any().item<bool>(), "an index is out of range for size ", end);
  };
}

}  // namespace

bool isDropped(const at::Tensor& tensor) {
  return isFullSize() && tensor.has_storage() && dropsFloats(tensor.storage().nbytes()) &&
         (isReal(tensor) || droppedStorages().has(tensor));
}

bool holdsDropped(const Stack& values) { return anyTensorOf(values, isDroppedOnDevice); }

DroppingKernel::DroppingKernel(const c10::OperatorHandle& op)
    : op_(op),
      isInPlace_(op.operator_name().name.ends_with('_') && op.schema().is_mutable() &&
                 op.schema().returns().size() == 1 && !isOneOf(op, {"aten::copy_"})) {}

template <class Visit>
void DroppingKernel::forEachWritten(const Stack& arguments, Visit visit) const {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (const c10::Argument& declared = op_.schema().arguments()[i];
        modeOf(declared) == Access::kWrite) {
      const bool isFresh = declared.is_out() || isOneOf(op_, {"aten::copy_"});
      forEachTensor(arguments[i], [&](const at::Tensor& tensor) { visit(tensor, isFresh); });
    }
  }
}

void DroppingKernel::checkOnce(const Stack& arguments) const {
  size_t hash = 0;
  for (const c10::IValue& argument : arguments) {
    hash = c10::get_hash(hash, argument.isInt() ? argument.toInt() : 0);
    forEachTensor(argument, [&](const at::Tensor& tensor) {
      hash = c10::get_hash(hash, tensor.sizes(), static_cast<int>(tensor.scalar_type()));
    });
  }
  std::unique_lock lock(mutex_);
  if (!accepted_.contains(hash)) {
    lock.unlock();
    shapesOf(arguments);
    lock.lock();
    accepted_.insert(hash);
  }
}

HostCall DroppingKernel::shapesOf(const Stack& arguments) const {
  try {
    HostCall call(op_, arguments, HostCall::Data::Meta, 0);
    call.run();
    return call;
  } catch (const c10::NotImplementedError&) {
    HostCall call(op_, arguments, HostCall::Data::Zeros, 0);
    call.run();
    return call;
  }
}

std::optional<DroppingKernel::Skipped> DroppingKernel::skip(const Stack& arguments,
                                                            c10::Device device) const {
  std::vector<std::pair<at::Tensor, bool>> views;
  const bool movesBits = anyTensorOf(arguments, [](const at::Tensor& tensor) {
    return !isReal(tensor) && isDroppedOnDevice(tensor);
  });
  const auto noteResult = [&](const at::Tensor& result, bool isFresh) {
    views.emplace_back(hostViewOf(result), isFresh);
    if (isDropped(result) || (movesBits && !isMask(result))) {
      droppedStorages().add(result);
    }
  };
  Stack results;
  if (isInPlace_) {
    checkOnce(arguments);
    results = {arguments[0]};
  } else {
    const HostCall shapes = shapesOf(arguments);
    // So `isfinite`, which is made of comparisons, holds.
    bool givesMasks = std::ranges::all_of(shapes.newResults(), isMask);
    forEachWritten(arguments, [&](const at::Tensor& to, bool) { givesMasks &= isMask(to); });
    if (givesMasks && op_.hasTag(at::Tag::pointwise)) {
      return std::nullopt;
    }
    HostCall::Results made = shapes.shapeResults(arguments, device);
    for (const at::Tensor& fresh : made.newTensors) {
      noteResult(fresh, true);
    }
    results = std::move(made.values);
  }
  forEachWritten(arguments, noteResult);
  return Skipped{std::move(results),
                 [views = std::move(views), check = checkOfIndices(op_, arguments)] {
                   if (check) {
                     check();
                   }
                   for (const auto& [view, isFresh] : views) {
                     settle(view, isFresh);
                   }
                 }};
}

Stack DroppingKernel::withStandIns(const Stack& arguments) const {
  // Otherwise glibc's heap keeps the room of every large mask that has been computed.
  [[maybe_unused]] static const int once = mallopt(M_MMAP_THRESHOLD, kMostBytesWithValues);
  Stack replaced;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const bool isWritten = modeOf(op_.schema().arguments()[i]) == Access::kWrite;
    replaced.push_back(mapTensors(arguments[i], [&](const at::Tensor& tensor) {
      return isWritten || !isDroppedOnDevice(tensor)
                 ? tensor
                 : at::full({}, kComparedValue, tensor.options()).expand(tensor.sizes());
    }));
  }
  return replaced;
}

void DroppingKernel::trace(const Stack& arguments, const Stack& results, bool givesShape) const {
  Storages& derived = derivedStorages();
  const auto isMadeUp = [&](const at::Tensor& tensor) {
    return isDroppedOnDevice(tensor) || derived.has(tensor);
  };
  if (!anyTensorOf(arguments, isMadeUp)) {
    return;
  }
  const bool readsFloats = anyTensorOf(
      arguments, [&](const at::Tensor& tensor) { return isReal(tensor) && isMadeUp(tensor); });
  bool givesIntegers = false;
  const auto follow = [&](const at::Tensor& result, bool = false) {
    derived.add(result);
    givesIntegers |= c10::isIntegralType(result.scalar_type(), /*includeBool=*/false);
  };
  for (const c10::IValue& result : results) {
    forEachTensor(result, follow);
  }
  forEachWritten(arguments, follow);
  // These keep their indices only for their own backward pass.
  const std::string& name = op_.operator_name().name;
  const bool keepsThem = name.find("_pool") != name.npos || name.find("_bag") != name.npos;
  if ((givesShape || (readsFloats && givesIntegers && !keepsThem)) && !hasTold_.exchange(true)) {
    Job::instance().log(events::kNote, name + " took " + (givesShape ? "a shape" : "an index") +
                                           " from dropped values, so the job may have gone "
                                           "another way than it would with real ones");
  }
}

}  // namespace pgsim
