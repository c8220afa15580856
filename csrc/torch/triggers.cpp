#include "torch/triggers.h"

#include <torch/library.h>

#include "core/injector.h"
#include "torch/dumps.h"
#include "torch/switches.h"
#include "torch/watchdog_stall.h"

// The wheel ships this class's header without the Gloo headers that it includes.
namespace c10d {
class TORCH_API ProcessGroupWrapper : public Backend {
 public:
  ~ProcessGroupWrapper() override;
  c10::intrusive_ptr<Backend> getWrappedPg() const;
};
}  // namespace c10d

namespace pgsim {
namespace {

// Dispatcher operators, and the torch.distributed functions that a fault's `op` calls them.
constexpr std::pair<const char*, std::string_view> kCollectives[] = {
    {"allreduce_", "all_reduce"},
    {"allreduce_coalesced_", "all_reduce_coalesced"},
    {"broadcast_", "broadcast"},
    {"reduce_", "reduce"},
    {"allgather_", "all_gather"},
    {"_allgather_base_", "all_gather_into_tensor"},
    {"allgather_into_tensor_coalesced_", "all_gather_into_tensor"},
    {"reduce_scatter_", "reduce_scatter"},
    {"_reduce_scatter_base_", "reduce_scatter_tensor"},
    {"reduce_scatter_tensor_coalesced_", "reduce_scatter_tensor"},
    {"alltoall_", "all_to_all"},
    {"alltoall_base_", "all_to_all_single"},
    {"gather_", "gather"},
    {"gather_into_tensor_", "gather_into_tensor"},
    {"scatter_", "scatter"},
    {"barrier", "barrier"},
    {"send", "send"},
    {"recv_", "recv"},
};

// Looks through the wrapper that TORCH_DISTRIBUTED_DEBUG=DETAIL adds.
c10d::Backend& unwrapped(c10d::Backend& backend) {
  return std::string_view(typeid(backend).name()).ends_with("ProcessGroupWrapperE")
             ? *static_cast<c10d::ProcessGroupWrapper&>(backend).getWrappedPg()
             : backend;
}

// Registered for BackendSelect, which every call passes on its way to any backend's kernel.
class TicketKernel : public c10::OperatorKernel {
 public:
  TicketKernel(const c10::OperatorHandle& op, std::string_view name)
      : name_(name),
        groupFromEnd_(op.schema().arguments().size() -
                      op.schema().argumentIndexWithName("process_group").value()) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) const {
    const auto collective = [&] {
      op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER,
                                                    c10::DispatchKey::BackendSelect),
                         stack);
    };
    if (!Injector::instance().hasFaults() || !keys.has_backend(vendor::kBackendBit)) {
      return collective();
    }
    const auto group = (stack->end() - groupFromEnd_)->toCustomClass<c10d::ProcessGroup>();
    const auto outer = group->getBackend(vendor::kDeviceType);
    c10d::Backend& backend = unwrapped(*outer);
    vendor::runWithTicket(name_, backend, {outer->getGroupUid(), outer->getGroupDesc(), &backend},
                          collective);
  }

 private:
  const std::string_view name_;
  const size_t groupFromEnd_;
};

void stallWatchdogs(const Fault& fault, const void* backend, const LiveBackends& liveBackends) {
  auto* group = static_cast<c10d::Backend*>(const_cast<void*>(backend));
  if (!fault.planIndex) {
    // Injected by hand, so it ends with its group.
    dynamic_cast<Switches&>(*group).stallWatchdog(fault.duration);
    return;
  }
  bool stalled = false;
  const auto stall = [&](c10d::Backend& target) {
    stalled |= stallWatchdog(target, std::make_shared<Latch>(), fault.duration);
  };
  if (group != nullptr) {
    stall(*group);
  } else {
    for (const auto& live : liveBackends()) {
      stall(unwrapped(*live));
    }
  }
  if (!stalled) {
    Job::instance().log("error",
                        {{"message",
                          "watchdog_stall found no watchdog to stall; a group has none under "
                          "TORCH_NCCL_BLOCKING_WAIT=1 or TORCH_HCCL_BLOCKING_WAIT=1"}});
  }
}

}  // namespace

void installTriggers(LiveBackends liveBackends) {
  auto& library = *new torch::Library(torch::Library::IMPL, "c10d", c10::DispatchKey::BackendSelect,
                                      __FILE__, __LINE__);
  for (const auto& [opName, name] : kCollectives) {
    const auto op = c10::Dispatcher::singleton().findSchema({std::string("c10d::") + opName, ""});
    if (op) {
      library.impl(opName, torch::CppFunction::makeFromBoxedFunctor(
                               std::make_unique<TicketKernel>(*op, name)));
    }
  }

  Injector::instance().setEffect(FaultKind::WatchdogStall,
                                 [liveBackends](const Fault& fault, const void* backend) {
                                   stallWatchdogs(fault, backend, liveBackends);
                                 });
  Injector::instance().setEffect(FaultKind::DumpStall, [](const Fault& fault, const void*) {
    vendor::installDumpWriter(Injector::instance().rank().value_or(0));
    stallDumps(fault.backend, fault.duration);
  });
}

}  // namespace pgsim
