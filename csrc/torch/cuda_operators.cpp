// Which CUDA kernels are replaced, and the few whose CPU twins take different arguments.
#include "torch/cuda_operators.h"

#include <ATen/ops/copy_native.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/ones_like.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

#include "cuda/context.h"
#include "torch/host_allocator.h"
#include "torch/operators.h"

namespace pgsim {
namespace {

DeviceBackend::Current currentCudaStream(c10::DeviceIndex index) {
  const cudaStream_t handle = c10::cuda::getCurrentCUDAStream(index).stream();
  C10_CUDA_CHECK(cuda::enterContext(index));
  Device& device = *cuda::visibleDevices()[index];
  Stream& stream = cuda::isDefault(handle) ? device.defaultStream() : handle->stream;
  device.orderWithDefaultStream(stream);
  return {device, stream};
}

const DeviceBackend kCuda{c10::kCUDA, c10::DispatchKey::CUDA, currentCudaStream,
                          c10::cuda::current_device};

using Adapter = Stack (*)(const HostKernel& kernel, Stack arguments);

class AdaptedKernel : public c10::OperatorKernel {
 public:
  AdaptedKernel(const c10::OperatorHandle& op, Adapter adapter)
      : kernel_(kCuda, op), adapter_(adapter) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, Stack* stack) const {
    Stack results = adapter_(kernel_, torch::jit::pop(*stack, op.schema().arguments().size()));
    std::ranges::move(results, std::back_inserter(*stack));
  }

 private:
  const HostKernel kernel_;
  const Adapter adapter_;
};

Stack unchanged(const HostKernel& kernel, Stack arguments) {
  return kernel.call(std::move(arguments));
}

// Between devices or to and from the host, torch's own code needs only cudaMemcpyAsync, and it
// knows the rules of pinned memory.
Stack copy(const HostKernel& kernel, Stack arguments) {
  at::Tensor to = arguments[0].toTensor();
  const at::Tensor& from = arguments[1].toTensor();
  if (to.device() == from.device()) {
    return kernel.call(std::move(arguments));
  }
  return {at::native::copy_(to, from, arguments[2].toBool())};
}

// Only the CUDA kernels widen half to float on the way.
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

// These are replaced even where they have no CUDA kernel of their own: the convolutions' shared
// code would pick cuDNN or a kernel that only CUDA has.
const std::map<std::string, Adapter> kAdapters = {
    {"aten::copy_", copy},
    {"aten::convolution", unchanged},
    {"aten::_convolution", unchanged},
    {"aten::_softmax", softmax},
    {"aten::_log_softmax", softmax},
    {"aten::_softmax_backward_data", softmaxBackward},
    {"aten::_log_softmax_backward_data", softmaxBackward},
    {"aten::native_dropout", dropout},
    {"c10d::check_for_nan", unchanged},
};

bool hasCpuKernel(const c10::OperatorHandle& op) {
  using Key = c10::DispatchKey;
  return std::ranges::any_of(
      std::array{Key::CPU, Key::CompositeExplicitAutograd, Key::CompositeImplicitAutograd},
      [&](Key key) { return op.hasKernelForDispatchKey(key); });
}

void sleepOnDevice(int64_t cycles) {
  const std::chrono::duration<double, std::milli> time(static_cast<double>(cycles) /
                                                       cuda::kClockKilohertz);
  currentCudaStream(c10::cuda::current_device()).stream.launch([time] {
    Clock::sleepFor(std::chrono::duration_cast<Duration>(time));
  });
}

std::vector<std::string> redirectOnce() {
  const IgnoreWarnings quiet;  // torch warns when a kernel is replaced.
  installBoundedHostAllocator();
  auto& libraries = *new std::map<std::string, torch::Library>;
  std::vector<std::string> withoutCpuKernel;
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    const std::string fullName = c10::toString(name);
    const auto adapter = kAdapters.find(fullName);
    if (adapter == kAdapters.end()) {
      if (!op || !fullName.starts_with("aten::") || !op->hasKernelForDispatchKey(kCuda.key) ||
          launchesNoKernel(*op)) {
        continue;
      }
      if (!hasCpuKernel(*op)) {
        withoutCpuKernel.push_back(fullName);
        continue;
      }
    }
    const std::string space(name.getNamespace().value());
    auto& library =
        libraries.try_emplace(space, torch::Library::IMPL, space, kCuda.key, __FILE__, __LINE__)
            .first->second;
    library.impl(fullName.c_str(),
                 torch::CppFunction::makeFromBoxedFunctor(std::make_unique<AdaptedKernel>(
                     *op, adapter == kAdapters.end() ? unchanged : adapter->second)));
  }
  return withoutCpuKernel;
}

}  // namespace

std::vector<std::string> redirectCudaOperators() {
  static const std::vector<std::string> withoutCpuKernel = redirectOnce();
  return withoutCpuKernel;
}

TORCH_LIBRARY(pgsim, library) {
  library.def("redirect_cuda_operators", redirectCudaOperators);
  library.def("sleep", sleepOnDevice);
}

}  // namespace pgsim
