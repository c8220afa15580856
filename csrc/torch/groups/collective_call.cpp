#include "torch/groups/collective_call.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/view_as_real.h>

#include "core/numerics/inspect.h"
#include "core/order/checker.h"

namespace pgsim {
namespace {

void collectTensors(const c10::IValue& value, std::vector<at::Tensor>& tensors) {
  if (value.isTensor()) {
    tensors.push_back(value.toTensor());
  } else if (value.isList()) {
    for (const c10::IValue& element : value.toListRef()) {
      collectTensors(element, tensors);
    }
  }
}

c10::intrusive_ptr<c10d::Work> workOn(const torch::jit::Stack& stack) {
  const c10::IValue& last = stack.back();
  return last.isObject() ? last.toCustomClass<c10d::Work>() : c10::intrusive_ptr<c10d::Work>();
}

// Integers are told apart by width alone.
DataType elementTypeOf(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kDouble:
      return DataType::Float64;
    case at::kFloat:
      return DataType::Float32;
    case at::kHalf:
      return DataType::Float16;
    case at::kBFloat16:
      return DataType::BFloat16;
    case at::kFloat8_e4m3fn:
      return DataType::Float8E4M3;
    case at::kFloat8_e5m2:
      return DataType::Float8E5M2;
    default:
      const size_t width = tensor.itemsize();
      return width == 1   ? DataType::Uint8
             : width == 2 ? DataType::Uint16
             : width == 4 ? DataType::Uint32
                          : DataType::Uint64;
  }
}

}  // namespace

CollectiveCall::CollectiveCall(std::string_view name, const c10::OperatorHandle& op,
                               c10::DispatchKeySet keys, torch::jit::Stack& stack)
    : name(name),
      op_(op),
      keys_(keys),
      stack_(stack),
      arguments_(stack.end() - op.schema().arguments().size(), stack.end()),
      group_(arguments_[op.schema().argumentIndexWithName("process_group").value()]
                 .toCustomClass<c10d::ProcessGroup>()) {}

std::optional<int> CollectiveCall::integer(const char* argumentName) const {
  const auto index = op_.schema().argumentIndexWithName(argumentName);
  return index ? std::optional<int>(arguments_[*index].toInt()) : std::nullopt;
}

std::optional<int> CollectiveCall::peer() const { return integer(name == "send" ? "dst" : "src"); }

bool CollectiveCall::isAsync() const {
  const auto index = op_.schema().argumentIndexWithName("async_op");
  return !index || arguments_[*index].toBool();
}

at::Tensor CollectiveCall::tensorFor(Corruption::In side) const {
  const bool onInput = side == Corruption::In::Input;
  const bool onlyAtRoot = onInput ? name == "broadcast" || name == "scatter"
                                  : name == "reduce" || name.starts_with("gather");
  if (name == "barrier" || name == (onInput ? "recv" : "send") ||
      (onlyAtRoot && integer("root_rank") != group_->getRank())) {
    return {};
  }
  // An operator that is not in place takes its output and then its input.
  const bool inPlace = !arguments_[1].isTensor() && !arguments_[1].isList();
  std::vector<at::Tensor> tensors;
  collectTensors(arguments_[onInput && !inPlace ? 1 : 0], tensors);
  const auto found = std::ranges::find_if(tensors, [](const at::Tensor& tensor) {
    return tensor.layout() == c10::kStrided && tensor.numel() != 0;
  });
  return found == tensors.end() ? at::Tensor() : *found;
}

std::vector<at::Tensor> CollectiveCall::results() const {
  std::vector<at::Tensor> tensors;
  collectTensors(arguments_[0], tensors);
  return tensors;
}

int CollectiveCall::deviceIndex() const {
  const std::vector<at::Tensor> tensors = results();
  return tensors.empty() || name == "barrier" ? -1 : tensors[0].device().index();
}

bool CollectiveCall::isAlikeOnAllRanks() const {
  return name.starts_with("all_reduce") || name == "all_gather_into_tensor" ||
         name == "reduce_scatter_tensor" || name == "broadcast" || name == "reduce" ||
         name == "send" || name == "recv";
}

CallFacts CollectiveCall::facts() const {
  CallFacts facts;
  const bool sends = name == "send";
  if (sends || name == "recv") {
    facts.peer = static_cast<int16_t>(peer().value_or(-1));
    facts.channel = (sends ? 1 : -1) * (facts.peer + 2);
  } else {
    facts.peer = static_cast<int16_t>(integer("root_rank").value_or(-1));
  }
  if (const auto index = op_.schema().argumentIndexWithName("reduce_op")) {
    facts.reduction = arguments_[*index].toCustomClass<c10d::ReduceOp>()->op_;
  }
  if (isAlikeOnAllRanks()) {
    for (const at::Tensor& tensor : results()) {
      facts.count += tensor.numel();
    }
  }
  return facts;
}

std::string_view CollectiveCall::typeName() const {
  const std::vector<at::Tensor> tensors = results();
  return isAlikeOnAllRanks() && !tensors.empty() ? c10::toString(tensors[0].scalar_type()) : "";
}

void CollectiveCall::run() { op_.redispatchBoxed(keys_, &stack_); }

void CollectiveCall::returnInstead(c10::intrusive_ptr<c10d::Work> work) {
  torch::jit::drop(stack_, arguments_.size());
  if (op_.schema().returns().size() == 2) {
    stack_.push_back(arguments_[0]);
  }
  stack_.emplace_back(std::move(work));
}

c10::intrusive_ptr<c10d::Work> CollectiveCall::work() const { return workOn(stack_); }

std::function<c10::intrusive_ptr<c10d::Work>()> CollectiveCall::deferred() const {
  return [op = op_, keys = keys_, stack = arguments_]() mutable {
    const at::AutoDispatchBelowADInplaceOrView belowAutograd;
    op.redispatchBoxed(keys, &stack);
    return workOn(stack);
  };
}

Contents contentsOf(const at::Tensor& tensor) {
  if (!tensor.defined()) {
    return Contents::Nothing;
  }
  return tensor.is_floating_point() || tensor.is_complex() ? Contents::Floats : Contents::Integers;
}

bool holdsNonFinite(const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_non_overlapping_and_dense() &&
         holdsNonFinite(tensor.const_data_ptr(), tensor.numel(), elementTypeOf(tensor));
}

void corruptTensor(const at::Tensor& tensor, const Corruption& corruption) {
  const RaceChecker::Unseen isPgsimsOwn;
  const at::AutoDispatchBelowADInplaceOrView belowAutograd;
  const at::Tensor real = tensor.is_complex() ? at::view_as_real(tensor) : tensor;
  const at::Tensor onHost = real.cpu().contiguous();
  corrupt(onHost.data_ptr(), onHost.numel(), elementTypeOf(onHost), corruption);
  real.copy_(onHost);
}

}  // namespace pgsim
