// Which CUDA kernels are replaced.
#include "torch/devices/cuda/operators.h"

#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/ops/copy_native.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAStream.h>

#include "core/base/counts.h"
#include "core/device/copies.h"
#include "core/device/full_size.h"
#include "cuda/context/capture.h"
#include "torch/devices/cuda/kernel_rules.h"
#include "torch/operators/host_allocator.h"
#include "torch/operators/pinned.h"
#include "torch/operators/redirect.h"

namespace pgsim {
namespace {

DeviceBackend::Current currentCudaStream(c10::DeviceIndex index) {
  const c10::cuda::CUDAStream current = c10::cuda::getCurrentCUDAStream(index);
  // torch's check costs as much when there is no error.
  if (const cudaError_t error = cuda::enterContext(index); error != cudaSuccess) {
    C10_CUDA_CHECK(error);
  }
  Device& device = *cuda::visibleDevices()[index];
  Stream& stream = cuda::resolve(current.stream(), device).stream;
  if (!Capture::of(stream)) {
    device.orderWithDefaultStream(stream);
  }
  return {device, stream, current.id()};
}

// Before each replay, torch writes the seed and the offset to the device's memory.
CapturedDraw captureDraw(at::Generator& generator, uint64_t offsets) {
  const std::lock_guard lock(generator.mutex());
  return [state = generator.get<at::CUDAGeneratorImpl>()->philox_cuda_state(offsets)] {
    return std::pair<uint64_t, uint64_t>(*state.seed_.ptr,
                                         *state.offset_.ptr + state.offset_intragraph_);
  };
}

[[noreturn]] void refuseOnCuda(const std::string& name) {
  cuda::refuse(name);
  TORCH_CHECK_NOT_IMPLEMENTED(false, "pgsim does not simulate ", name);
}

const DeviceBackend kCuda{
    c10::kCUDA,
    c10::DispatchKey::CUDA,
    currentCudaStream,
    [](c10::DeviceIndex index) { c10::cuda::getCurrentCUDAStream(index).synchronize(); },
    c10::cuda::current_device,
    cudaKernelRules,
    cudaOffsetsUsed,
    cuda::launchesBlock,
    [] { return textFromEnvironment("CUDA_MODULE_LOADING") != "EAGER"; },
    captureDraw,
    refuseOnCuda};

// Between devices or to and from the host, torch's own code needs only cudaMemcpyAsync, and it
// knows the rules of pinned memory.
Stack copy(const HostKernel& kernel, Stack arguments) {
  at::Tensor to = arguments[0].toTensor();
  const at::Tensor& from = arguments[1].toTensor();
  if (to.device() == from.device()) {
    return kernel.call(std::move(arguments));
  }
  if (RaceChecker::instance().isOn()) {
    const auto current = currentCudaStream((from.is_cuda() ? from : to).device().index());
    nameStream(current.stream, current.id);
  }
  const DroppingCopies dropping(to.is_cuda() && isDropped(to));
  at::native::copy_(to, from, arguments[2].toBool());
  if (to.is_cpu() || from.is_cpu()) {
    watchPinned(to.is_cpu() ? to : from);
  }
  return {to};
}

// Call once torch has set its allocator up. Any other than its own frees with a wait or not at all.
void followAllocator() {
  using namespace c10::cuda::CUDACachingAllocator;
  if (name() == "native") {
    attachAllocatorTraceTracker([](const TraceEntry& entry) {
      noteAllocatorAction(entry, [&]() -> Stream& {
        return cuda::resolve(static_cast<cudaStream_t>(entry.stream_),
                             *cuda::visibleDevices()[entry.device_])
            .stream;
      });
    });
  }
}

// These CUDA kernels suit the simulated device as they are.
bool isKept(const c10::OperatorHandle& op) {
  return launchesNoKernel(op) ||
         isOneOf(op, {"aten::_local_scalar_dense", "aten::_use_cudnn_ctc_loss",
                      "aten::_use_miopen_ctc_loss"});
}

bool hasCpuKernel(const c10::OperatorHandle& op) {
  using Key = c10::DispatchKey;
  return std::ranges::any_of(
      std::array{Key::CPU, Key::CompositeExplicitAutograd, Key::CompositeImplicitAutograd},
      [&](Key key) { return op.hasKernelForDispatchKey(key); });
}

void sleepOnDevice(int64_t cycles) {
  const std::chrono::duration<double, std::milli> time(static_cast<double>(cycles) /
                                                       cuda::kClockKilohertz);
  C10_CUDA_CHECK(cuda::inContext([&] {
    return cuda::submit(c10::cuda::getCurrentCUDAStream(), [time](Stream& stream) {
      stream.launch([time] { Clock::sleepFor(std::chrono::duration_cast<Duration>(time)); });
    });
  }));
}

// These two stand round a kernel that the host interprets.
void waitForKernel() {
  Stream& stream = currentCudaStream(c10::cuda::current_device()).stream;
  if (Capture::of(stream)) {
    refuseOnCuda("a Triton kernel in a graph");
  }
  const RaceChecker::Unseen onlyForTheKernel;
  stream.synchronize();
  currentCudaStream(c10::cuda::current_device());  // It throws if the device has failed.
}

// Each list has the start and the end of one range after another.
void noteKernel(std::string name, std::vector<int64_t> reads, std::vector<int64_t> writes) {
  std::vector<Access> accesses;
  for (const auto& [ends, mode] : {std::pair{&reads, Access::kRead}, {&writes, Access::kWrite}}) {
    for (size_t i = 0; i < ends->size(); i += 2) {
      const ByteRange range{static_cast<uintptr_t>((*ends)[i]),
                            static_cast<uintptr_t>((*ends)[i + 1])};
      addAccess(accesses, range, mode);
    }
  }
  RaceChecker& checker = RaceChecker::instance();
  const auto current = currentCudaStream(c10::cuda::current_device());
  nameStream(current.stream, current.id);
  checker.launch(current.stream.timeline(), checker.originHere(lastingCopyOf(name)), accesses);
  if (cuda::launchesBlock()) {
    current.stream.synchronize();
  }
}

std::vector<std::string> redirectOnce() {
  const IgnoreWarnings quiet;  // torch warns when a kernel is replaced.
  installBoundedHostAllocator();
  std::vector<std::string> withoutCpuKernel;
  for (const c10::OperatorHandle& op : allOperators()) {
    const std::string name = c10::toString(op.operator_name());
    if (const Adapter adapter = name == "aten::copy_" ? copy : sharedAdapterFor(name)) {
      redirect(kCuda, op, adapter);
    } else if ((name.starts_with("aten::") || name == "c10d::check_for_nan") &&
               op.hasKernelForDispatchKey(kCuda.key) && !isKept(op)) {
      const Adapter division = divisionAdapterFor(op);
      hasCpuKernel(op) ? redirect(kCuda, op, division ? division : unchanged)
                       : withoutCpuKernel.push_back(name);
    }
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
  library.def("set_device_checked_operators", setDeviceCheckedOperators);
  library.def("follow_allocator", followAllocator);
  library.def("wait_for_kernel", waitForKernel);
  library.def("note_kernel", noteKernel);
  library.def("sleep", sleepOnDevice);
}

}  // namespace pgsim
