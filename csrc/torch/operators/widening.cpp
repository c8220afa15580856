#include "torch/operators/widening.h"

#include "torch/operators/operators.h"

namespace pgsim {
namespace {

bool sumsProducts(const c10::OperatorHandle& op) {
  return isOneOf(op, {"aten::mm", "aten::addmm", "aten::addmm_", "aten::_addmm_activation",
                      "aten::bmm", "aten::baddbmm", "aten::baddbmm_", "aten::addbmm",
                      "aten::addbmm_", "aten::addmv", "aten::addmv_", "aten::convolution",
                      "aten::_convolution", "aten::convolution_backward"});
}

}  // namespace

bool runWidened(const c10::OperatorHandle& op, Stack& stack) {
  if (stack.empty() || !stack[0].isTensor()) {
    return false;
  }
  const at::ScalarType type =
      stack[0].toTensor().defined() ? stack[0].toTensor().scalar_type() : at::kFloat;
  if ((type != at::kBFloat16 && type != at::kHalf) || !sumsProducts(op)) {
    return false;
  }
  bool areAlike = true;  // If not, the kernel words the error.
  for (const c10::IValue& argument : stack) {
    forEachTensor(argument, [&](const at::Tensor& one) { areAlike &= one.scalar_type() == type; });
  }
  if (!areAlike) {
    return false;
  }

  at::Tensor written;
  for (size_t index = 0; index < stack.size(); ++index) {
    if (modeOf(op.schema().arguments()[index]) == Access::kWrite) {
      written = stack[index].toTensor();
    }
    stack[index] =
        mapTensors(stack[index], [](const at::Tensor& one) { return one.to(at::kFloat); });
  }
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
  for (c10::IValue& result : stack) {
    result = mapTensors(result, [&](const at::Tensor& wide) {
      return written.defined() ? written.resize_(wide.sizes()).copy_(wide) : wide.to(type);
    });
  }
  return true;
}

}  // namespace pgsim
