// The paths are under torch's aten/src/ATen.
#include "torch/devices/cuda/kernel_rules.h"

#include <ATen/Context.h>
#include <c10/cuda/CUDAFunctions.h>

#include <set>

#include "cuda/context/context.h"

namespace pgsim {
namespace {

bool always(const Stack&) { return true; }
bool isFloating(const c10::IValue& tensor) { return tensor.toTensor().is_floating_point(); }
bool isGiven(const c10::IValue& tensor) { return tensor.isTensor() && tensor.toTensor().defined(); }

// Those that call alertNotDeterministic, which torch.use_deterministic_algorithms documents.
const std::map<std::string_view, When> kNotDeterministic = {
    {"_adaptive_avg_pool2d_backward", always},
    {"_adaptive_avg_pool3d_backward", always},
    {"adaptive_avg_pool3d_backward", always},
    {"adaptive_max_pool2d_backward", always},
    {"avg_pool3d_backward", always},
    {"fractional_max_pool2d_backward", always},
    {"fractional_max_pool3d_backward", always},
    {"upsample_linear1d_backward", always},
    {"upsample_bilinear2d_backward", always},
    {"upsample_bicubic2d_backward", always},
    {"upsample_trilinear3d_backward", always},
    {"reflection_pad1d_backward", always},
    {"reflection_pad3d_backward", always},
    {"grid_sampler_2d_backward", always},
    {"grid_sampler_3d_backward", always},
    {"_ctc_loss_backward", always},
    {"put_", always},
    {"nll_loss2d_forward", [](const Stack& given) { return given[3].toInt() != 0; }},
    {"_embedding_bag_dense_backward", [](const Stack& given) { return given[7].toInt() == 2; }},
    {"histc", [](const Stack& given) { return isFloating(given[0]); }},
    {"bincount", [](const Stack& given) { return isGiven(given[1]); }},
    {"median", [](const Stack& given) { return given.size() > 2; }},
    {"nanmedian", [](const Stack& given) { return given.size() > 2; }},
};

// They go to cuBLAS, which has no integers (native/cuda/Blas.cpp). Each has its name in the error.
const std::map<std::string_view, std::string_view> kFloatingOnly = {
    {"mm", "addmm_cuda"},
    {"addmm", "addmm_cuda"},
    {"addmm_", "addmm_cuda"},
    {"bmm", "baddbmm_cuda"},
    {"baddbmm", "baddbmm_cuda"},
    {"baddbmm_", "baddbmm_cuda"},
    {"addmv", "addmv_impl_cuda"},
    {"addmv_", "addmv_impl_cuda"},
    {"dot", "dot"},
    {"vdot", "dot"},
};

std::set<std::string>& deviceCheckedOperators() {
  static auto& names = *new std::set<std::string>;
  return names;
}

KernelRules::Check checkOf(const c10::OperatorHandle& op) {
  const std::string& fullName = op.operator_name().name;
  const std::string name = fullName.substr(fullName.rfind(':') + 1);
  if (const auto found = kFloatingOnly.find(name); found != kFloatingOnly.end()) {
    return [kernel = found->second](const Stack& given) {
      const at::Tensor& matrix = given[1].toTensor();
      TORCH_CHECK_NOT_IMPLEMENTED(
          !at::isIntegralType(matrix.scalar_type(), /*includeBool=*/true) || matrix.numel() == 0,
          '"', kernel, "\" not implemented for '", matrix.scalar_type(), "'");
    };
  }
  const auto found = kNotDeterministic.find(name);
  const When varies = found == kNotDeterministic.end() ? nullptr : found->second;
  const When synchronizes = readsBack(op);
  if (varies == nullptr && synchronizes == nullptr) {
    return nullptr;
  }
  const std::string kernel = name.substr(name.starts_with('_')) + "_cuda";
  return [=](const Stack& given) {
    if (varies != nullptr && varies(given)) {
      at::globalContext().alertNotDeterministic(kernel);
    }
    if (synchronizes != nullptr && synchronizes(given)) {
      c10::cuda::warn_or_error_on_sync();
    }
  };
}

// A GPU gives some value for an integer divided by zero, as the documentation of torch.fmod says.
// That it has all bits set is assumed.
Stack divide(const HostKernel& kernel, Stack arguments) {
  const at::Tensor divisor = arguments[1].toTensor();
  const auto isInteger = [](const at::Tensor& tensor) {
    return at::isIntegralType(tensor.scalar_type(), /*includeBool=*/true);
  };
  const bool isTrueDivision = arguments.size() > 2 && arguments[2].isNone();
  if (!isInteger(arguments[0].toTensor()) || !isInteger(divisor) || isTrueDivision ||
      (divisor.is_cpu() && (divisor.dim() != 0 || divisor.item().toBool()))) {
    return kernel.call(std::move(arguments));
  }
  const at::Tensor isZero = divisor.logical_not();
  const at::Tensor safe = divisor.masked_fill(isZero, 1);
  if (divisor.unsafeGetTensorImpl()->is_wrapped_number()) {
    safe.unsafeGetTensorImpl()->set_wrapped_number(true);
  }
  arguments[1] = safe;
  Stack results = kernel.call(std::move(arguments));
  const at::Tensor& result = results[0].toTensor();
  result.masked_fill_(isZero.to(result.device(), isZero.scalar_type(), /*non_blocking=*/true), -1);
  return results;
}

}  // namespace

void setDeviceCheckedOperators(std::vector<std::string> names) {
  deviceCheckedOperators().insert(names.begin(), names.end());
}

KernelRules cudaKernelRules(const c10::OperatorHandle& op) {
  // check_and_update_common_device, in core/op_registration/adaption.h, spares no scalar.
  const bool checksDevices = op.hasKernelForDispatchKey(c10::DispatchKey::CUDA) &&
                             deviceCheckedOperators().contains(c10::toString(op.operator_name()));
  return {.check = checkOf(op), .takesHostScalars = !checksDevices};
}

Adapter divisionAdapterFor(const c10::OperatorHandle& op) {
  const bool rounds = op.schema().argumentIndexWithName("rounding_mode") ||
                      isOneOf(op, {"aten::floor_divide", "aten::floor_divide_", "aten::remainder",
                                   "aten::remainder_", "aten::fmod", "aten::fmod_"});
  const auto isTensor = [&](size_t index) {
    return op.schema().arguments()[index].type()->kind() == c10::TypeKind::TensorType;
  };
  return rounds && isTensor(0) && isTensor(1) ? divide : nullptr;
}

// calc_execution_policy, in native/cuda/DistributionTemplates.h.
uint64_t cudaOffsetsUsed(const at::Tensor& filled) {
  constexpr uint64_t kThreads = cuda::kMultiprocessors * cuda::kThreadsPerMultiprocessor;
  const uint64_t perRound = kThreads * (filled.scalar_type() == at::kDouble ? 2 : 4);
  return (filled.numel() + perRound - 1) / perRound * 4;
}

}  // namespace pgsim
