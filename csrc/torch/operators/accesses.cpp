#include "torch/operators/accesses.h"

#include "torch/operators/operators.h"
#include "torch/tensors/footprint.h"

namespace pgsim {
namespace {

bool holdsMask(const c10::IValue& indices) {
  bool found = false;
  forEachTensor(indices, [&](const at::Tensor& index) {
    found |=
        !index.is_cpu() && (index.scalar_type() == at::kBool || index.scalar_type() == at::kByte);
  });
  return found;
}

// torch moves them to the device with a blocking copy (make_info, in
// TensorAdvancedIndexingUtils.h).
bool holdsHostIndices(const c10::IValue& indices) {
  bool found = false;
  forEachTensor(indices, [&](const at::Tensor& index) { found |= index.is_cpu(); });
  return found;
}

}  // namespace

When readsBack(const c10::OperatorHandle& op) {
  if (isOneOf(op, {"aten::index"})) {
    return [](const Stack& given) { return holdsMask(given[1]); };
  }
  if (isOneOf(op, {"aten::_index_put_impl_"})) {
    // One value under a mask becomes masked_fill_.
    return
        [](const Stack& given) { return holdsMask(given[1]) && given[2].toTensor().numel() != 1; };
  }
  if (isOneOf(op, {"aten::repeat_interleave"})) {
    return [](const Stack& given) { return given[1].isNone(); };
  }
  if (op.hasTag(at::Tag::dynamic_output_shape) || op.hasTag(at::Tag::data_dependent_output)) {
    return [](const Stack&) { return true; };
  }
  return nullptr;
}

Access::Mode modeOf(const c10::Argument& argument) {
  const bool writes = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
  return writes ? Access::kWrite : Access::kRead;
}

void nameStream(Stream& stream, c10::StreamId id) {
  RaceChecker::instance().nameOnce(stream.timeline(), [id] {
    return id == 0 ? "the default stream" : "stream " + std::to_string(id);
  });
}

OperatorAccesses::OperatorAccesses(const c10::OperatorHandle& op, bool alwaysWaits)
    : name_(op.operator_name().name.c_str()),
      readsBack_(readsBack(op)),
      alwaysWaits_(alwaysWaits),
      indexing_(indexingOf(op)) {
  const c10::FunctionSchema& schema = op.schema();
  std::ranges::transform(schema.arguments(), std::back_inserter(modes_), modeOf);
  for (size_t index = 0; index < schema.returns().size(); ++index) {
    if (schema.returns()[index].alias_info() == nullptr) {
      newResults_.push_back(index);
    }
  }
  if (isOneOf(op, {"aten::native_batch_norm"})) {
    runningMeanIndex_ = schema.argumentIndexWithName("running_mean");
  }
}

// The variance and the flag for training follow the mean.
Access::Mode OperatorAccesses::modeAt(size_t index, const Stack& arguments) const {
  const bool isUpdated = runningMeanIndex_ && index - *runningMeanIndex_ < 2 &&
                         arguments[*runningMeanIndex_ + 2].toBool();
  return isUpdated ? Access::kWrite : modes_[index];
}

bool OperatorAccesses::makesHostWait(const Stack& arguments) const {
  return (readsBack_ != nullptr ? readsBack_(arguments) : alwaysWaits_) ||
         (indexing_ == Indexing::Advanced && holdsHostIndices(arguments[1]));
}

void CallAccesses::launch(Stream& stream) {
  if (selected) {
    accesses[0].footprint = selected(stream);
  }
  RaceChecker::instance().launch(stream.timeline(), origin, accesses);
}

CallAccesses OperatorAccesses::of(const Stack& arguments, const Stack& results) const {
  CallAccesses call{RaceChecker::instance().originHere(name_)};
  const auto add = [&](const c10::IValue& value, Access::Mode mode) {
    forEachTensor(value, [&](const at::Tensor& tensor) {
      if (!tensor.is_cpu()) {
        call.accesses.push_back({footprintOf(tensor), mode});
      }
    });
  };
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (index == 0 && indexing_ != Indexing::None) {
      call.accesses.push_back({ByteRange{}, modes_[0]});
      call.selected = selectedFootprint(indexing_, arguments);
    } else {
      add(arguments[index], modeAt(index, arguments));
    }
  }
  for (const size_t index : newResults_) {
    add(results[index], Access::kWrite);
  }
  return call;
}

void OperatorAccesses::note(Stream& stream, const Stack& arguments, const Stack& results) const {
  RaceChecker& checker = RaceChecker::instance();
  // The wait comes before the last kernel, unless the result is a value on the host.
  const bool waits = makesHostWait(arguments);
  const bool endsOnHost = waits && !results.empty() && !results[0].isTensor();
  if (waits && !endsOnHost) {
    checker.reach(checker.mark(stream.timeline()));
  }
  of(arguments, results).launch(stream);
  if (endsOnHost) {
    checker.reach(checker.mark(stream.timeline()));
  }
}

}  // namespace pgsim
