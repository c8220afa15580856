// Which of torch_npu's kernels are replaced, and what those kernels did besides their arithmetic.
#include "torch/devices/npu/operators.h"

#include <ATen/core/CachingHostAllocator.h>
#include <ATen/ops/_to_copy_native.h>
#include <c10/core/DeviceGuard.h>
#include <torch_npu/csrc/core/npu/NPUCachingAllocator.h>
#include <torch_npu/csrc/core/npu/NPURecovery.h>
#include <torch_npu/csrc/core/npu/NPUStream.h>

#include "cann/context/context.h"
#include "core/base/counts.h"
#include "core/device/full_size.h"
#include "torch/devices/npu/kernel_rules.h"
#include "torch/operators/host_allocator.h"
#include "torch/operators/pinned.h"
#include "torch/operators/redirect.h"
#include "torch/tensors/footprint.h"

namespace pgsim {
namespace {

using Key = c10::DispatchKey;

void waitForNpuStream(c10::DeviceIndex index) { c10_npu::getCurrentNPUStream(index).synchronize(); }

DeviceBackend::Current currentNpuStream(c10::DeviceIndex index) {
  // Asking for the handle empties the task queue of the current device, so what torch_npu holds
  // there goes to the stream first.
  c10::OptionalDeviceGuard guard;
  if (index != c10_npu::current_device()) {
    guard.reset_device({c10::kPrivateUse1, index});
  }
  const c10_npu::NPUStream current = c10_npu::getCurrentNPUStream(index);
  const auto [device, stream] = cann::resolve(current.stream());
  if (device.health().failed()) {
    waitForNpuStream(index);  // torch_npu words the error.
  }
  return {device, stream, current.id()};
}

const DeviceBackend kNpu{c10::kPrivateUse1,
                         Key::PrivateUse1,
                         currentNpuStream,
                         waitForNpuStream,
                         c10_npu::current_device,
                         npuKernelRules,
                         [](const at::Tensor&) -> uint64_t { return 4; },
                         [] {
                           static const bool blocks =
                               countFromEnvironment("ASCEND_LAUNCH_BLOCKING") == 1;
                           return blocks;
                         },
                         [] { return false; }};

// After a memory error torch_npu marks blocks as unsafe, and its kernels refuse them.
void requireSafe(const c10::IValue& argument) {
  if (c10_npu::get_npu_data_unsafe_flag()) {
    forEachTensor(argument,
                  [](const at::Tensor& tensor) { c10_npu::check_npu_tensor_is_safe(tensor); });
  }
}

template <Adapter kAdapter>
Stack onSafeData(const HostKernel& kernel, Stack arguments) {
  std::ranges::for_each(arguments, requireSafe);
  return kAdapter(kernel, std::move(arguments));
}

Stack shared(const HostKernel& kernel, Stack arguments) {
  const Adapter adapter = sharedAdapterFor(c10::toString(kernel.op().operator_name()));
  return adapter(kernel, std::move(arguments));
}

// Returns the stream.
Stream& noteCopyOnStream(const at::Tensor& to, const at::Tensor& from) {
  const auto current = currentNpuStream((from.is_cpu() ? to : from).device().index());
  if (RaceChecker& checker = RaceChecker::instance(); checker.isOn()) {
    c10::SmallVector<Access, 2> accesses;
    for (const auto& [tensor, mode] : {std::pair{&from, Access::kRead}, {&to, Access::kWrite}}) {
      if (!tensor->is_cpu() || tensor->is_pinned()) {
        accesses.push_back({footprintOf(*tensor), mode,
                            tensor->is_cpu() ? Access::Memory::Pinned : Access::Memory::Device});
      }
    }
    nameStream(current.stream, current.id);
    checker.launch(current.stream.timeline(), checker.originHere("copy"), accesses);
  }
  return current.stream;
}

// Between the device and pinned memory the bytes move when the stream gets to them, and the host
// does not wait (copy_between_host_and_device, in torch_npu's CopyKernel.cpp).
bool tryCopyInStreamOrder(const at::Tensor& to, const at::Tensor& from) {
  const auto& [onHost, onDevice] = to.is_cpu() ? std::tie(to, from) : std::tie(from, to);
  const auto isBytes = [](const at::Tensor& one) {
    return one.is_contiguous() && !one.is_conj() && !one.is_neg();
  };
  if (!onHost.is_cpu() || !onHost.is_pinned() || to.dtype() != from.dtype() ||
      to.sizes() != from.sizes() || to.numel() == 0 || !isBytes(to) || !isBytes(from)) {
    return false;
  }
  const c10::DeviceIndex index = onDevice.device().index();
  noteCopyOnStream(to, from).launchBrief(
      [target = to.mutable_data_ptr(), source = from.const_data_ptr(), bytes = to.nbytes()] {
        std::memcpy(target, source, bytes);
      });
  at::getHostAllocator(c10::kPrivateUse1)
      ->record_event(onHost.data_ptr(), onHost.storage().data_ptr().get_context(),
                     c10_npu::getCurrentNPUStream(index).unwrap());
  watchPinned(onHost);
  return true;
}

Stack copy(const HostKernel& kernel, Stack arguments) {
  const at::Tensor to = arguments[0].toTensor();
  const at::Tensor from = arguments[1].toTensor();
  requireSafe(from);
  // A copy into a block is what makes it safe again.
  if (!to.is_cpu() && c10_npu::get_npu_data_unsafe_flag() && to.numel() != 0) {
    c10_npu::NPUCachingAllocator::updateBlockToSafe(to.storage().data_ptr());
  }
  if (arguments[2].toBool() && tryCopyInStreamOrder(to, from)) {
    return {to};
  }
  if (to.is_cpu()) {
    noteCopyOnStream(to, from);
    waitForNpuStream(from.device().index());
    if (dropsFloats(from.nbytes()) && to.is_contiguous() && from.is_contiguous() &&
        to.dtype() == from.dtype() && to.sizes() == from.sizes() && !from.is_complex()) {
      copyBytes(to.mutable_data_ptr(), from.const_data_ptr(), from.nbytes());
    } else {
      to.copy_(hostViewOf(from));
    }
    return {to};
  }
  // Only a copy from pinned memory can follow the stream. One value becomes a fill.
  if (from.is_cpu() && from.dim() != 0 && !(arguments[2].toBool() && from.is_pinned())) {
    noteCopyOnStream(to, from);
    waitForNpuStream(to.device().index());
    const RaceChecker::Unseen isNoted;
    return kernel.call(std::move(arguments), to.device());
  }
  if (from.device() != to.device()) {
    arguments[1] = from.cpu();
  }
  return kernel.call(std::move(arguments), to.device());
}

// NPUNativeFunctions::_to_copy, in torch_npu's ToKernelNpu.cpp, spares a cast that names a device.
at::Tensor toCopy(const at::Tensor& tensor, std::optional<at::ScalarType> type,
                  std::optional<at::Layout> layout, std::optional<at::Device> device,
                  std::optional<bool> pinned, bool nonBlocking,
                  std::optional<at::MemoryFormat> format) {
  if (type == at::kDouble && tensor.scalar_type() != at::kDouble && !layout && !device) {
    TORCH_WARN_ONCE("Device do not support double dtype now, dtype cast replace with float.");
    type = at::kFloat;
  }
  return at::native::_to_copy(tensor, type, layout, device, pinned, nonBlocking, format);
}

// CANN divides integers in place by way of float32 (aclnnDivsGetWorkspaceSize, in its ops-math),
// and ProcessGroupHCCL averages them so.
Stack divideInPlace(const HostKernel& kernel, Stack arguments) {
  const at::Tensor self = arguments[0].toTensor();
  if (!at::isIntegralType(self.scalar_type(), /*includeBool=*/false)) {
    return unchanged(kernel, std::move(arguments));
  }
  return {self.copy_(self.to(at::kFloat).div(arguments[1].toTensor()))};
}

// ProcessGroupHCCL widens bool and uint8 with it.
at::Tensor castType(const at::Tensor& tensor, at::ScalarType type) { return tensor.to(type); }

// Host kernels know only the base formats, so a cast to any other leaves the layout alone.
template <bool kInPlace>
void castFormat(const c10::OperatorHandle&, Stack* stack) {
  static const auto relabel =
      c10::Dispatcher::singleton().findSchemaOrThrow("npu::_npu_format_cast", "");
  stack->resize(stack->size() - 2);  // The types by which an internal format packs values.
  const int64_t format = stack->back().toInt();
  if (format == ACL_FORMAT_NCHW || format == ACL_FORMAT_NHWC || format == ACL_FORMAT_ND ||
      format == ACL_FORMAT_NCDHW) {
    return relabel.callBoxed(stack);
  }
  stack->pop_back();
  if (!kInPlace) {
    stack->back() = stack->back().toTensor().clone();
  }
}

std::optional<Key> portableKernelOf(const c10::OperatorHandle& op) {
  for (const Key key : {Key::CompositeExplicitAutogradNonFunctional, Key::CompositeExplicitAutograd,
                        Key::CompositeImplicitAutograd}) {
    if (op.hasKernelForDispatchKey(key)) {
      return key;
    }
  }
  return std::nullopt;
}

// Runs the kernel that any device would use, which torch_npu's own registration hides.
void runPortableKernel(const c10::OperatorHandle& op, Stack* stack) {
  op.callBoxedForDispatchKey(*portableKernelOf(op), *stack);
}

void runTorchAutograd(const c10::OperatorHandle& op, Stack* stack) {
  op.callBoxedForDispatchKey(Key::Autograd, *stack);
}

// torch_npu has derivatives of its own for some operators, and they call CANN directly.
void restoreTorchDerivative(const c10::OperatorHandle& op) {
  if (op.hasKernelForDispatchKey(Key::AutogradPrivateUse1) &&
      op.hasKernelForDispatchKey(Key::Autograd)) {
    replaceKernel(op, Key::AutogradPrivateUse1,
                  torch::CppFunction::makeFromBoxedFunction<runTorchAutograd>());
  }
}

// These keep torch_npu's description of a storage in step with the tensor.
bool handlesStorage(const c10::OperatorHandle& op) {
  return launchesNoKernel(op) ||
         isOneOf(op,
                 {"aten::empty_like", "aten::new_empty_strided", "aten::_empty_affine_quantized",
                  "aten::_empty_per_channel_affine_quantized", "aten::resize_as_",
                  "aten::is_pinned", "aten::_pin_memory", "aten::_lazy_clone"});
}

void redirectOperator(const c10::OperatorHandle& op) {
  const std::string name = c10::toString(op.operator_name());
  const bool hasOwn = op.hasKernelForDispatchKey(Key::PrivateUse1);
  const std::optional<Key> portable = portableKernelOf(op);
  if (name == "aten::copy_") {
    redirect(kNpu, op, copy);
  } else if (name == "aten::_to_copy") {
    replaceKernel(op, Key::PrivateUse1, torch::CppFunction(TORCH_FN(toCopy)));
  } else if (name == "aten::div_.Tensor") {
    redirect(kNpu, op, onSafeData<divideInPlace>);
  } else if (sharedAdapterFor(name) != nullptr) {
    redirect(kNpu, op, onSafeData<shared>);
  } else if (name == "aten::convolution_backward") {
    redirect(kNpu, op, onSafeData<unchanged>);
  } else if (portable == Key::CompositeImplicitAutograd) {
    // These include views, which torch_npu may give kernels of its own.
    for (const Key key : {Key::PrivateUse1, Key::AutogradPrivateUse1}) {
      if (hasOwn && !isOneOf(op, {"aten::is_pinned"})) {
        replaceKernel(op, key, torch::CppFunction::makeFromBoxedFunction<runPortableKernel>());
      }
    }
  } else if (handlesStorage(op)) {
    return;
  } else if (op.hasKernelForDispatchKey(Key::CPU)) {
    redirect(kNpu, op, onSafeData<unchanged>);
  } else if (hasOwn && portable) {
    replaceKernel(op, Key::PrivateUse1,
                  torch::CppFunction::makeFromBoxedFunction<runPortableKernel>());
  }
}

// Call once torch_npu has set its allocator up.
void followAllocator() {
  using namespace c10_npu::NPUCachingAllocator;
  if (name() == "native") {
    attachAllocatorTraceTracker([](const TraceEntry& entry) {
      noteAllocatorAction(entry, [&]() -> Stream& { return cann::resolve(entry.stream_).stream; });
    });
  }
}

void redirectOnce() {
  const IgnoreWarnings quiet;  // torch warns when a kernel is replaced.
  installBoundedHostAllocator();
  for (const c10::OperatorHandle& op : allOperators()) {
    const std::string name = c10::toString(op.operator_name());
    if (name.starts_with("aten::")) {
      restoreTorchDerivative(op);
      redirectOperator(op);
    } else if (isOneOf(op, {"npu::_npu_dtype_cast"})) {
      replaceKernel(op, Key::PrivateUse1, torch::CppFunction(TORCH_FN(castType)));
    } else if (name == "npu::npu_format_cast") {
      replaceKernel(op, Key::PrivateUse1,
                    torch::CppFunction::makeFromBoxedFunction<castFormat<false>>());
    } else if (name == "npu::npu_format_cast_.acl_format") {
      replaceKernel(op, Key::PrivateUse1,
                    torch::CppFunction::makeFromBoxedFunction<castFormat<true>>());
    }
  }
}

}  // namespace

void redirectNpuOperators() {
  static std::once_flag once;
  std::call_once(once, redirectOnce);
}

TORCH_LIBRARY(pgsim, library) {
  library.def("redirect_npu_operators", redirectNpuOperators);
  library.def("follow_allocator", followAllocator);
}

}  // namespace pgsim
