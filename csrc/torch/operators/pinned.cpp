#include "torch/operators/pinned.h"

#include <ATen/record_function.h>

#include "torch/operators/accesses.h"
#include "torch/operators/operators.h"
#include "torch/tensors/footprint.h"

namespace pgsim {
namespace {

constexpr unsigned kCallsBetweenLooks = 32;

// Others only call these, which are seen in their turn, or never look at the values.
bool touchesHostMemory(const c10::OperatorHandle& op, c10::ArrayRef<const c10::IValue> arguments) {
  if (isOneOf(op, {"aten::copy_"})) {
    return arguments[0].toTensor().is_cpu() && arguments[1].toTensor().is_cpu();
  }
  return op.hasKernelForDispatchKey(c10::DispatchKey::CPU) && !launchesNoKernel(op);
}

void checkHostCall(const at::RecordFunction& call) {
  static RaceChecker& checker = RaceChecker::instance();
  const c10::ArrayRef<const c10::IValue> arguments = call.inputs();
  for (size_t index = 0; index < arguments.size(); ++index) {
    forEachTensor(arguments[index], [&](const at::Tensor& tensor) {
      if (!tensor.is_cpu() || tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
        return;
      }
      const Footprint footprint = footprintOf(tensor);
      if (footprint.bounds().empty() || !checker.isCopying(footprint.bounds())) {
        return;
      }
      const auto name = call.operator_name();
      const auto op = name ? c10::Dispatcher::singleton().findSchema(*name) : std::nullopt;
      if (op && touchesHostMemory(*op, arguments)) {
        checker.accessFromHost(
            op->operator_name().name.c_str(),
            {footprint, modeOf(op->schema().arguments()[index]), Access::Memory::Pinned});
      }
    });
  }
}

// A callback slows every operator down, so it is on only while some copy may be under way.
class HostObserver {
 public:
  static HostObserver& instance() {
    static auto& observer = *new HostObserver;
    return observer;
  }

  void switchOn() {
    const std::lock_guard lock(mutex_);
    if (!std::exchange(isOn_, true)) {
      at::reenableCallback(handle_);
    }
  }

 private:
  static std::unique_ptr<at::ObserverContext> onCall(const at::RecordFunction& call) {
    thread_local unsigned calls = 0;
    checkHostCall(call);
    if (++calls % kCallsBetweenLooks == 0 && RaceChecker::instance().isOn()) {
      instance().switchOffIfIdle();
    }
    return nullptr;
  }

  void switchOffIfIdle() {
    const std::lock_guard lock(mutex_);
    if (!RaceChecker::instance().isCopying(ByteRange::everywhere()) &&
        std::exchange(isOn_, false)) {
      at::disableCallback(handle_);
    }
  }

  std::mutex mutex_;  // Guards isOn_.
  bool isOn_ = true;
  const at::CallbackHandle handle_ = at::addGlobalCallback(
      at::RecordFunctionCallback(onCall).needsInputs(true).scopes({at::RecordScope::FUNCTION}));
};

}  // namespace

void watchPinned(const at::Tensor& onHost) {
  RaceChecker& checker = RaceChecker::instance();
  if (!checker.isCopying(footprintOf(onHost).bounds())) {
    return;
  }
  // A strong reference could be the last, and free the block with the checker locked.
  const c10::Storage& storage = onHost.storage();
  checker.ownPinned(ByteRange::at(storage.data(), storage.nbytes()),
                    [weak = storage.getWeakStorageImpl(), data = storage.data()] {
                      return weak.expired() || weak._unsafe_get_target()->data() != data;
                    });
  HostObserver::instance().switchOn();
}

}  // namespace pgsim
