#include "torch/operators/redirect.h"

#include <ATen/ops/empty_like.h>
#include <ATen/ops/ones_like.h>

namespace pgsim {
namespace {

class AdaptedKernel : public c10::OperatorKernel {
 public:
  AdaptedKernel(const DeviceBackend& backend, const c10::OperatorHandle& op, Adapter adapter)
      : kernel_(backend, op), adapter_(adapter) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, Stack* stack) const {
    Stack results = adapter_(kernel_, torch::jit::pop(*stack, op.schema().arguments().size()));
    std::ranges::move(results, std::back_inserter(*stack));
  }

 private:
  const HostKernel kernel_;
  const Adapter adapter_;
};

// Only a device's kernels widen half to float on the way.
Stack softmax(const HostKernel& kernel, Stack arguments) {
  if (arguments[2].toBool()) {
    arguments[0] = arguments[0].toTensor().to(at::kFloat);
    arguments[2] = false;
  }
  return kernel.call(std::move(arguments));
}

Stack softmaxBackward(const HostKernel& kernel, Stack arguments) {
  const at::ScalarType inputType = arguments[3].toScalarType();
  arguments[3] = arguments[0].toTensor().scalar_type();
  return {kernel.call(std::move(arguments))[0].toTensor().to(inputType)};
}

// It has no generator argument, so its CPU kernel would draw from the host's.
Stack dropout(const HostKernel&, Stack arguments) {
  const at::Tensor& input = arguments[0].toTensor();
  const double keep = 1 - arguments[1].toDouble();
  if (!arguments[2].toOptional<bool>().value_or(true)) {
    return {input.clone(), at::ones_like(input, at::kBool)};
  }
  const at::Tensor mask = at::empty_like(input, at::kBool).bernoulli_(keep);
  return {input.mul(mask).mul_(keep == 0 ? 0 : 1 / keep), mask};
}

}  // namespace

Stack unchanged(const HostKernel& kernel, Stack arguments) {
  return kernel.call(std::move(arguments));
}

Adapter sharedAdapterFor(const std::string& fullName) {
  // The convolutions' shared code would pick a vendor's kernel by the type of the device.
  static const std::map<std::string, Adapter> adapters = {
      {"aten::convolution", unchanged},
      {"aten::_convolution", unchanged},
      {"aten::_softmax", softmax},
      {"aten::_log_softmax", softmax},
      {"aten::_softmax_backward_data", softmaxBackward},
      {"aten::_log_softmax_backward_data", softmaxBackward},
      {"aten::native_dropout", dropout},
  };
  const auto found = adapters.find(fullName);
  return found == adapters.end() ? nullptr : found->second;
}

void replaceKernel(const c10::OperatorHandle& op, c10::DispatchKey key, torch::CppFunction kernel) {
  static auto& libraries = *new std::map<std::pair<std::string, c10::DispatchKey>, torch::Library>;
  const std::string space(op.operator_name().getNamespace().value());
  libraries.try_emplace({space, key}, torch::Library::IMPL, space, key, __FILE__, __LINE__)
      .first->second.impl(c10::toString(op.operator_name()).c_str(), std::move(kernel));
}

void redirect(const DeviceBackend& backend, const c10::OperatorHandle& op, Adapter adapter) {
  replaceKernel(op, backend.key,
                torch::CppFunction::makeFromBoxedFunctor(
                    std::make_unique<AdaptedKernel>(backend, op, adapter)));
}

std::vector<c10::OperatorHandle> allOperators() {
  std::vector<c10::OperatorHandle> operators;
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    if (const auto op = c10::Dispatcher::singleton().findSchema(name)) {
      operators.push_back(*op);
    }
  }
  return operators;
}

}  // namespace pgsim
