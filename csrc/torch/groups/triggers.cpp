#include "torch/groups/triggers.h"

#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <future>

#include "core/faults/injector.h"
#include "torch/groups/accelerator.h"
#include "torch/groups/adapter.h"
#include "torch/groups/deferred_work.h"
#include "torch/groups/dumps.h"
#include "torch/groups/switches.h"
#include "torch/groups/watchdog_stall.h"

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
    {"recv_any_source_", "recv"},
};

// Looks through the wrapper that TORCH_DISTRIBUTED_DEBUG=DETAIL adds.
c10d::Backend& unwrapped(c10d::Backend& backend) {
  return std::string_view(typeid(backend).name()).ends_with("ProcessGroupWrapperE")
             ? *static_cast<c10d::ProcessGroupWrapper&>(backend).getWrappedPg()
             : backend;
}

// From the library's call until the barrier waits for the device.
constexpr auto kBarrierHeadStart = std::chrono::milliseconds(100);

std::atomic<bool> interceptsEveryCollective{false};

// Never destroyed, as it may hold a Python function.
std::atomic<const PlaceCall*> placeCall{nullptr};

// Empty if calls are not traced.
std::optional<CallFacts> factsOf(const CollectiveCall& call, const std::string& group, uint64_t seq,
                                 bool onHost) {
  const PlaceCall* place = placeCall;
  if (place == nullptr) {
    return std::nullopt;
  }
  CallFacts facts = call.facts();
  std::tie(facts.group, facts.site) =
      (*place)(call.name, call.typeName(), group, onHost, call.deviceIndex());
  facts.seq = static_cast<uint32_t>(seq);
  return facts;
}

TracedCall beginTrace(const std::optional<CallFacts>& facts) {
  return facts ? Trace::instance().begin(*facts) : TracedCall();
}

Origin originOf(const CollectiveCall& call) {
  return RaceChecker::instance().originHere(
      call.name.data(), call.isAsync() ? Origin::Kind::AsyncCollective : Origin::Kind::Collective);
}

Moment momentOf(const CollectiveCall& call, c10::DeviceType device) {
  return {.trigger = Trigger::Collective,
          .op = call.name,
          .input = contentsOf(call.tensorFor(Corruption::In::Input)),
          .output = contentsOf(call.tensorFor(Corruption::In::Output)),
          .outsidePlan = device != accelerator::kDeviceType};
}

std::vector<Fault> faultsAt(Moment moment, const GroupLabel& group, std::optional<uint64_t> seq) {
  moment.group = &group;
  moment.seq = seq;
  return Injector::instance().reach(moment);
}

template <class Run>
void runTraced(const TracedCall& traced, Run run) {
  try {
    run();
  } catch (...) {
    Trace::instance().refuse(traced);
    throw;
  }
}

bool breaksDevice(const Fault& fault) { return fault.kind.acts == FaultKind::Acts::UnderCall; }

bool replacesCall(const Fault& fault) { return fault.kind.acts == FaultKind::Acts::InsteadOfCall; }

void breakDeviceIfPlanned(const std::vector<Fault>& faults, c10d::Backend& backend) {
  for (const Fault& fault : faults) {
    if (breaksDevice(fault)) {
      Injector::instance().apply(fault, &backend);
    }
  }
}

// torch gives a replay no sequence number.
void runInCapture(CollectiveCall& call, c10d::Backend& backend, const GroupLabel& label) {
  Ticket ticket{.op = call.name, .group = label, .origin = originOf(call)};
  const auto takeTurn = [ticket, &backend, moment = momentOf(call, accelerator::kDeviceType),
                         facts = factsOf(call, label.name, 0, /*onHost=*/false)] {
    CapturedCall::Turn turn{ticket};
    const std::vector<Fault> faults = Injector::instance().listens()
                                          ? faultsAt(moment, ticket.group, std::nullopt)
                                          : std::vector<Fault>();
    turn.afterLaunch = [faults, &backend] { breakDeviceIfPlanned(faults, backend); };
    if (const auto skip = std::ranges::find_if(faults, replacesCall); skip != faults.end()) {
      skip->receipt.confirm();
      turn.isSkipped = true;
      return turn;
    }
    turn.ticket.effects = effectsOnDevice(faults);
    if (std::ranges::any_of(faults, breaksDevice)) {
      turn.ticket.effects.push_back({.holdFor = std::nullopt});
    }
    turn.ticket.traced = beginTrace(facts);
    return turn;
  };
  ticket.captured = std::make_shared<CapturedCall>(CapturedCall{takeTurn});
  accelerator::runWithTicket(std::move(ticket), [&] { call.run(); });
}

void runWithFaults(CollectiveCall& call, c10::DeviceType device) {
  const auto outer = call.group().getBackend(device);
  c10d::Backend& backend = unwrapped(*outer);
  const bool onHost = device == c10::kCPU;
  const GroupAdapter* adapter = GroupAdapter::of(backend, device);
  const GroupLabel label{outer->getGroupUid(), outer->getGroupDesc(), &backend};
  if (adapter == nullptr) {
    return runTraced(beginTrace(factsOf(call, label.name, 0, onHost)), [&] { call.run(); });
  }

  if (!onHost && !Injector::instance().isOnHardware() && accelerator::currentCapture()) {
    return runInCapture(call, backend, label);
  }

  const uint64_t seq = adapter->nextSequenceNumber(call.name, backend);
  std::vector<Fault> faults;
  if (Injector::instance().listens()) {
    faults = faultsAt(momentOf(call, device), label, seq);
  }

  std::vector<CollectiveEffect> effects = effectsOnDevice(faults);
  const bool failsInFlight =
      std::ranges::any_of(faults, breaksDevice) && !Injector::instance().isOnHardware();
  if (failsInFlight) {
    // It stays in flight until the device fails under it.
    effects.push_back({.holdFor = std::nullopt});
  }

  // A barrier waits for the device before it returns, so another thread has to break that.
  std::future<void> breakage;
  std::shared_ptr<Latch> reachedLibrary;
  if (failsInFlight && call.name == "barrier") {
    reachedLibrary = std::make_shared<Latch>();
    breakage = std::async(std::launch::async, [&, reachedLibrary] {
      reachedLibrary->wait();
      Clock::sleepFor(kBarrierHeadStart);
      breakDeviceIfPlanned(faults, backend);
    });
  }
  // The call may be skipped or refused, and the thread must not wait for it then.
  auto releaseBreakage = c10::make_scope_exit([&] {
    if (reachedLibrary) {
      reachedLibrary->open();
    }
  });

  if (const auto skip = std::ranges::find_if(faults, replacesCall); skip != faults.end()) {
    skip->receipt.confirm();
    const auto nothing = c10::make_intrusive<DeferredWork>(call.results());
    nothing->follow({});
    call.returnInstead(nothing);
  } else {
    const TracedCall traced = beginTrace(factsOf(call, label.name, seq, onHost));
    runTraced(traced, [&] {
      adapter->run(
          call, backend,
          {call.name, label, seq, std::move(effects), traced, reachedLibrary, originOf(call)});
    });
  }
  // Only now, so that the device fails with the collective in flight.
  if (!breakage.valid()) {
    breakDeviceIfPlanned(faults, backend);
  } else {
    reachedLibrary->open();
    breakage.get();
  }
}

// Registered for BackendSelect, which every call passes on its way to any backend's kernel.
class TriggerKernel : public c10::OperatorKernel {
 public:
  explicit TriggerKernel(std::string_view name) : name_(name) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) const {
    keys = keys &
           c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
    const c10::BackendComponent bit = keys.highestBackendKey();
    // With no stand-in to see a collective end, the next one's start shows that it has.
    if (bit == c10::BackendComponent::CPUBit || Injector::instance().isOnHardware()) {
      Job::instance().noteProgress();
    }
    if (!(interceptsEveryCollective || Injector::instance().hasFaults()) ||
        (bit != accelerator::kBackendBit && bit != c10::BackendComponent::CPUBit)) {
      return op.redispatchBoxed(keys, stack);
    }
    CollectiveCall call(name_, op, keys, *stack);
    runWithFaults(call, bit == accelerator::kBackendBit ? accelerator::kDeviceType : c10::kCPU);
  }

 private:
  const std::string_view name_;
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
    Job::instance().log(events::kError,
                        "watchdog_stall found no watchdog to stall; a group has none under "
                        "TORCH_NCCL_BLOCKING_WAIT=1 or TORCH_HCCL_BLOCKING_WAIT=1, and that of "
                        "an unknown class is out of reach");
  }
}

}  // namespace

void interceptEveryCollective() { interceptsEveryCollective = true; }

void traceCollectives(PlaceCall place) {
  placeCall = new PlaceCall(std::move(place));
  interceptEveryCollective();
}

void installTriggers(LiveBackends liveBackends, bool onHardware) {
  if (onHardware) {
    Injector::instance().useHardware();
  }
  auto& library = *new torch::Library(torch::Library::IMPL, "c10d", c10::DispatchKey::BackendSelect,
                                      __FILE__, __LINE__);
  for (const auto& [opName, name] : kCollectives) {
    const auto op = c10::Dispatcher::singleton().findSchema({std::string("c10d::") + opName, ""});
    if (op) {
      library.impl(opName,
                   torch::CppFunction::makeFromBoxedFunctor(std::make_unique<TriggerKernel>(name)));
    }
  }

  Injector::instance().setEffect("watchdog_stall",
                                 [liveBackends](const Fault& fault, const void* backend) {
                                   stallWatchdogs(fault, backend, liveBackends);
                                 });
  Injector::instance().setEffect("dump_stall", [](const Fault& fault, const void*) {
    accelerator::installDumpWriter(Injector::instance().rank().value_or(0));
    stallDumps(fault.backend, fault.duration, fault.receipt);
  });
}

}  // namespace pgsim
