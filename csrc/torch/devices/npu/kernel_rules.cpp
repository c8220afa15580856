#include "torch/devices/npu/kernel_rules.h"

#include "cann/context/context.h"

namespace pgsim {
namespace {

bool isUsualFloat(at::ScalarType type) {
  return type == at::kFloat || type == at::kHalf || type == at::kBFloat16;
}

struct TypeRule {
  std::string_view op;
  const char* function;
  size_t argument;
  bool (*takes)(at::ScalarType);
};

// From the lists of types in CANN's ops-nn 8.5.0, in the file of each function's name.
constexpr TypeRule kTypeRules[] = {
    {"aten::mm", "aclnnMm", 0, isUsualFloat},
    {"aten::addmm", "aclnnAddmm", 1, isUsualFloat},
    {"aten::bmm", "aclnnBatchMatMul", 0, isUsualFloat},
    {"aten::native_layer_norm", "aclnnLayerNorm", 0, isUsualFloat},
    {"aten::index", "aclnnIndex", 0, [](at::ScalarType type) { return !at::isComplexType(type); }},
};

}  // namespace

KernelRules npuKernelRules(const c10::OperatorHandle& op) {
  const auto* rule = std::ranges::find(kTypeRules, op.operator_name().name, &TypeRule::op);
  if (rule == std::end(kTypeRules)) {
    return {};
  }
  return {[rule](const Stack& given) {
    const at::ScalarType type = given[rule->argument].toTensor().scalar_type();
    TORCH_CHECK(rule->takes(type), "call ", rule->function, " failed, detail:",
                cann::errorReport("EZ1001", c10::str("self not implemented for ", type,
                                                     ", should be in dtype support list.")));
  }};
}

}  // namespace pgsim
