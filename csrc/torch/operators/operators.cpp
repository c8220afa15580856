#include "torch/operators/operators.h"

#include <ATen/Context.h>
#include <ATen/core/Generator.h>
#include <ATen/ops/empty.h>

#include "core/device/full_size.h"
#include "core/record/job.h"
#include "torch/operators/host_allocator.h"

namespace pgsim {
namespace {

// Queueing an operator runs its kernel twice, so the host first gives a busy stream this long. To
// the job it looks like a slow launch.
constexpr auto kPatience = std::chrono::milliseconds(20);

bool resultDependsOnValues(const c10::OperatorHandle& op) {
  if (isOneOf(op, {"aten::index"})) {
    return false;  // It depends on the type of the indices.
  }
  const auto holdsTensors = [](const c10::Argument& result) {
    return result.type()->str().starts_with("Tensor");
  };
  // The named ones check values on the host on a real device too.
  return op.hasTag(at::Tag::dynamic_output_shape) || op.hasTag(at::Tag::data_dependent_output) ||
         !std::ranges::all_of(op.schema().returns(), holdsTensors) ||
         isOneOf(op, {"aten::linalg_eig", "aten::_linalg_eigvals", "aten::segment_reduce",
                      "aten::histc"});
}

bool mayStayOnHost(const c10::OperatorHandle& op, const KernelRules& rules,
                   const c10::Argument& argument, const c10::IValue& value,
                   const at::Tensor& tensor) {
  if (modeOf(argument) == Access::kWrite) {
    return false;
  }
  return (tensor.dim() == 0 && (rules.takesHostScalars || argument.kwarg_only())) ||
         value.isOptionalTensorList() || argument.name() == "scalars" ||
         (isOneOf(op, {"aten::_ctc_loss", "aten::_ctc_loss_backward"}) &&
          argument.name().ends_with("_lengths")) ||
         (isOneOf(op, {"aten::bernoulli_"}) && argument.name() == "p");
}

// What a device does when a kernel finds a bad value: it prints why and stays broken.
void assertOnDevice(DeviceHealth& health, const c10::OperatorHandle& op,
                    const std::exception_ptr& error) {
  std::string reason = "the result does not fit on the device";
  try {
    std::rethrow_exception(error);
  } catch (const c10::Error& failure) {
    reason = failure.what_without_backtrace();
  } catch (const std::exception& failure) {
    reason = failure.what();
  } catch (const AllocationTooLarge&) {
  }
  std::fprintf(stderr, "%s: device-side assertion failed: %s\n", op.operator_name().name.c_str(),
               reason.c_str());
  health.fail(DeviceError::Assert, op.operator_name().name + ": " + reason);
}

// Keeps queued kernels from running while exit() destroys torch's static objects.
class ExitGate {
 public:
  ExitGate() { ++running_; }
  ~ExitGate() { --running_; }
  bool open() const { return !exiting_; }

  static void install() {
    [[maybe_unused]] static const int once = std::atexit([] {
      exiting_ = true;
      const TimePoint deadline = Clock::now() + std::chrono::seconds(10);
      while (running_ != 0 && Clock::now() < deadline) {
        Clock::sleepFor(std::chrono::milliseconds(1));
      }
    });
  }

 private:
  static inline std::atomic<int> running_{0};
  static inline std::atomic<bool> exiting_{false};
};

// Runs a call whose results exist already, on any thread.
void runLater(HostCall call, const std::vector<at::Tensor>& resultViews,
              const c10::OperatorHandle& op, DeviceHealth& health) {
  const IgnoreWarnings quiet;  // The rehearsal has warned, on the caller's thread.
  try {
    if (const ExitGate gate; gate.open()) {
      call.runInto(resultViews);
    }
  } catch (...) {
    assertOnDevice(health, op, std::current_exception());
  }
}

std::vector<at::Tensor> hostViewsOf(const std::vector<at::Tensor>& tensors) {
  std::vector<at::Tensor> views;
  std::ranges::transform(tensors, std::back_inserter(views), hostViewOf);
  return views;
}

// The host's generator takes 32 bits, so they have to depend on all the bits of both.
uint64_t hostSeedAt(uint64_t seed, uint64_t offset) {
  const auto mix = [](uint64_t bits) {
    bits = (bits ^ (bits >> 31)) * 0x9E3779B97F4A7C15;
    bits = (bits ^ (bits >> 29)) * 0x9E3779B97F4A7C15;
    return bits ^ (bits >> 32);
  };
  return mix(mix(seed + 1) + offset);
}

}  // namespace

bool isOneOf(const c10::OperatorHandle& op, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, op.operator_name().name) != 0;
}

bool launchesNoKernel(const c10::OperatorHandle& op) {
  const auto isView = [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !result.alias_info()->isWrite();
  };
  return std::ranges::any_of(op.schema().returns(), isView) || op.hasTag(at::Tag::inplace_view) ||
         isOneOf(op, {"aten::empty", "aten::empty_strided", "aten::_efficientzerotensor",
                      "aten::record_stream", "aten::is_set_to", "aten::_fused_sdp_choice"});
}

HostKernel::HostKernel(const DeviceBackend& backend, const c10::OperatorHandle& op)
    : backend_(backend),
      op_(op),
      rules_(backend.rulesOf(op)),
      isForeach_(op.operator_name().name.starts_with("aten::_foreach_")),
      resultDependsOnValues_(resultDependsOnValues(op)),
      accesses_(op, resultDependsOnValues_),
      generatorIndex_(op.schema().argumentIndexWithName("generator")),
      forecast_(resultDependsOnValues_ || op.schema().is_mutable() || isOneOf(op, {"aten::index"})
                    ? nullptr
                    : std::make_unique<ResultForecast>()) {}

Stack HostKernel::call(Stack arguments) const {
  const std::optional<c10::Device> device = deviceOf(arguments);
  if (!device || (isForeach_ && isFullSize() && holdsDropped(arguments))) {
    // The CPU kernel of a foreach operator is a loop that dispatches each tensor by itself.
    op_.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &arguments);
    return arguments;
  }
  return call(std::move(arguments), *device);
}

Stack HostKernel::call(Stack arguments, c10::Device device) const {
  if (rules_.check) {
    rules_.check(arguments);
  }
  const UnobservedScope unobserved;
  noteLaunch();
  try {
    const auto [simulated, stream, streamId] = backend_.current(device.index());
    const HostAllocationLimit limit(simulated.capacityBytes());
    const bool lacksValues = isFullSize() && holdsDropped(arguments);
    if (const auto open = Capture::of(stream)) {
      std::optional<Stack> skipped = lacksValues ? skip(stream, arguments, device) : std::nullopt;
      return skipped
                 ? std::move(*skipped)
                 : capture(*open, stream,
                           lacksValues ? dropping_.withStandIns(arguments) : std::move(arguments),
                           device);
    }
    const uint64_t seed = drawSeed(arguments, device);
    Stack results;
    if (!lacksValues) {
      results = callOn(device, stream, arguments, seed);
    } else if (std::optional<Stack> skipped = skip(stream, arguments, device)) {
      results = std::move(*skipped);
    } else {
      results = callOn(device, stream, dropping_.withStandIns(arguments), seed);
    }
    if (isFullSize()) {
      dropping_.trace(arguments, results,
                      op_.hasTag(at::Tag::dynamic_output_shape) && waitsForValues(arguments));
    }
    if (RaceChecker::instance().isOn()) {
      nameStream(stream, streamId);
      accesses_.note(stream, arguments, results);
    }
    if (backend_.launchesBlock()) {
      stream.synchronize();
      backend_.current(device.index());  // Throws, if the kernel has failed the device.
    }
    return results;
  } catch (const AllocationTooLarge& request) {
    // The device's own allocator words the error.
    at::empty({static_cast<int64_t>(request.bytes)}, at::dtype(at::kByte).device(device));
    TORCH_INTERNAL_ASSERT(false, "the device held more than its capacity");
  }
}

// Loading a kernel may wait for those that are running, so the diagnosis wants to know of it.
void HostKernel::noteLaunch() const {
  if (!hasLaunched_.load(std::memory_order_relaxed) && !hasLaunched_.exchange(true) &&
      backend_.loadsLazily() && Job::instance().counter(counters::kInFlight, getpid()) > 0) {
    Job::instance().log(events::kFirstLaunch, op_.operator_name().name);
  }
}

std::optional<c10::Device> HostKernel::deviceOf(const Stack& arguments) const {
  std::optional<c10::Device> device;
  std::optional<c10::Device> other;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].isDevice()) {
      const c10::Device named = arguments[i].toDevice();
      device = named.has_index() ? named : c10::Device(backend_.type, backend_.currentIndex());
    }
    forEachTensor(arguments[i], [&](const at::Tensor& tensor) {
      if (tensor.device().type() == backend_.type && !device) {
        device = tensor.device();
      } else if (tensor.device() != device &&
                 !(tensor.is_cpu() &&
                   mayStayOnHost(op_, rules_, op_.schema().arguments()[i], arguments[i], tensor))) {
        other = tensor.device();
      }
    });
  }
  if (other && isForeach_) {
    return std::nullopt;
  }
  TORCH_CHECK(!other, "Expected all tensors to be on the same device, but found at least two ",
              "devices, ", device.value(), " and ", *other, "!");
  return device.value();
}

at::Generator HostKernel::generatorOf(Stack& arguments, c10::Device device) const {
  c10::IValue& argument = arguments[*generatorIndex_];
  if (!argument.isGenerator() || !argument.toGenerator().defined()) {
    argument = at::globalContext().defaultGenerator(device);
  }
  at::Generator generator = argument.toGenerator();
  TORCH_CHECK(generator.device().type() == backend_.type, "Expected a '", backend_.type,
              "' device type for generator but found '", generator.device().type(), "'");
  return generator;
}

uint64_t HostKernel::offsetsUsed(const Stack& arguments) const {
  const auto filled =
      std::ranges::find_if(arguments, [](const c10::IValue& value) { return value.isTensor(); });
  return filled == arguments.end() ? 4 : backend_.offsetsUsed(filled->toTensor());
}

// A device's generator is a seed and an offset. Each call gets a host generator made from the pair,
// and moves the offset on, so saving and restoring the state repeats the values.
uint64_t HostKernel::drawSeed(Stack& arguments, c10::Device device) const {
  if (!generatorIndex_) {
    return 0;
  }
  at::Generator generator = generatorOf(arguments, device);
  const std::lock_guard lock(generator.mutex());
  const uint64_t offset = generator.get_offset();
  generator.set_offset(offset + offsetsUsed(arguments));
  return hostSeedAt(generator.current_seed(), offset);
}

bool HostKernel::waitsForValues(const Stack& arguments) const {
  bool hasMask = false;
  if (isOneOf(op_, {"aten::index"})) {
    forEachTensor(arguments[1], [&](const at::Tensor& index) {
      hasMask |= index.scalar_type() == at::kBool || index.scalar_type() == at::kByte;
    });
  }
  return hasMask || resultDependsOnValues_;
}

// Runs the CPU kernel on harmless values. Unlike a meta kernel, that gives exactly the strides that
// the real run will, so a job's results do not depend on which of its operators had to queue.
std::optional<HostCall> HostKernel::rehearse(const Stack& arguments) const {
  if (waitsForValues(arguments)) {
    return std::nullopt;
  }
  for (const auto data : {HostCall::Data::Zeros, HostCall::Data::Ones}) {
    try {
      HostCall rehearsal(op_, arguments, data, /*seed=*/0);
      rehearsal.run();
      return rehearsal.hasOnlyPlainResults() ? std::optional(std::move(rehearsal)) : std::nullopt;
    } catch (const std::exception&) {
      // Either the arguments are wrong whatever their values, or these values were.
    }
  }
  return std::nullopt;
}

Stack HostKernel::queue(const HostCall& rehearsal, const Stack& arguments, c10::Device device,
                        uint64_t seed) const {
  HostCall::Results results = rehearsal.shapeResults(arguments, device);
  ExitGate::install();
  Stream& stream = backend_.current(device.index()).stream;
  stream.queueBrief([call = HostCall(op_, arguments, HostCall::Data::Deferred, seed),
                     resultViews = hostViewsOf(results.newTensors), op = op_,
                     &health = stream.health()]() mutable {
    runLater(std::move(call), resultViews, op, health);
  });
  return std::move(results.values);
}

Stack HostKernel::capture(Capture& capture, Stream& stream, Stack arguments,
                          c10::Device device) const {
  if (accesses_.makesHostWait(arguments) || capture.isInvalid) {
    backend_.wait(device.index());  // It throws the vendor's error.
  }
  CapturedDraw draw;
  if (generatorIndex_) {
    at::Generator generator = generatorOf(arguments, device);
    draw = backend_.captureDraw(generator, offsetsUsed(arguments));
  }
  const std::optional<HostCall> rehearsal = rehearse(arguments);
  if (!rehearsal) {
    if (!waitsForValues(arguments)) {
      HostCall(op_, arguments, HostCall::Data::Ones, /*seed=*/0).run();  // It may word the error.
    }
    backend_.refuse(op_.operator_name().name + " in a graph");
  }
  HostCall::Results results = rehearsal->shapeResults(arguments, device);
  ExitGate::install();
  struct Kernel {
    const HostCall call;
    const std::vector<at::Tensor> resultViews;
    const CapturedDraw draw;
  };
  const auto kernel = std::make_shared<Kernel>(
      Kernel{{op_, arguments, HostCall::Data::Deferred, 0}, hostViewsOf(results.newTensors), draw});
  capture.add(stream, [kernel, op = op_, accesses = accesses_.of(arguments, results.values)](
                          Stream& replaying) mutable {
    replaying.launchBrief([kernel, op, &health = replaying.health()] {
      HostCall call = kernel->call;
      if (kernel->draw) {
        call.reseed(std::apply(hostSeedAt, kernel->draw()));
      }
      runLater(std::move(call), kernel->resultViews, op, health);
    });
    if (RaceChecker::instance().isOn()) {
      accesses.launch(replaying);
    }
  });
  return std::move(results.values);
}

std::optional<Stack> HostKernel::skip(Stream& stream, const Stack& arguments,
                                      c10::Device device) const {
  // Its shape depends on no value.
  const bool onlyChecksValues = isOneOf(op_, {"aten::histc"});
  std::optional<DroppingKernel::Skipped> skipped;
  if (onlyChecksValues || !waitsForValues(arguments)) {
    skipped = dropping_.skip(arguments, device);
  }
  if (!skipped) {
    return std::nullopt;
  }
  ExitGate::install();
  Stream::Task settle = [work = std::move(skipped->settle), op = op_, &health = stream.health()] {
    try {
      if (const ExitGate gate; gate.open()) {
        work();
      }
    } catch (...) {
      assertOnDevice(health, op, std::current_exception());
    }
  };
  if (const auto open = Capture::of(stream)) {
    open->add(stream, [settle, accesses = accesses_.of(arguments, skipped->results)](
                          Stream& replaying) mutable {
      replaying.launchBrief(settle);
      if (RaceChecker::instance().isOn()) {
        accesses.launch(replaying);
      }
    });
  } else {
    stream.launchBrief(std::move(settle));
  }
  return std::move(skipped->results);
}

Stack HostKernel::callOn(c10::Device device, Stream& stream, const Stack& arguments,
                         uint64_t seed) const {
  HostCall call(op_, arguments, HostCall::Data::Device, seed);
  // A kernel that wrote straight to the device would give values to a tensor that holds none.
  ResultForecast::Prepared prepared = forecast_ && !isFullSize()
                                          ? forecast_->prepare(arguments, device)
                                          : ResultForecast::Prepared{0, true};
  std::vector<HostAllocation> allocations;
  std::exception_ptr error;
  const auto runKernel = [&] {
    try {
      if (!stream.health().failed()) {
        HostAllocationWatch watch(prepared.loans);
        call.run();
        allocations = std::move(watch.made);
      }
    } catch (const std::exception&) {
      error = std::current_exception();
    }
  };

  const Stream::Task run = std::cref(runKernel);  // With no allocation.
  if (!stream.tryRunNow(run, kPatience)) {
    prepared = {0, true};
    if (const auto rehearsal = rehearse(arguments)) {
      return queue(*rehearsal, arguments, device, seed);
    }
    do {
      const RaceChecker::Unseen onlyForTheKernel;
      backend_.wait(device.index());
    } while (!stream.tryRunNow(run));
  }
  if (stream.health().failed()) {
    backend_.current(device.index());  // Throws, as the work ahead has failed the device.
  }

  if (error) {
    prepared.tensors.clear();
    // If other values pass, the fault is in the data, which on a real device only the kernel sees.
    const auto rehearsal = rehearse(arguments);
    if (!rehearsal) {
      std::rethrow_exception(error);
    }
    Stack values = rehearsal->shapeResults(arguments, device).values;
    assertOnDevice(stream.health(), op_, error);
    return values;
  }

  // The stream is released first: the allocator may wait for it, or hand out a block that work
  // queued meanwhile still uses.
  HostCall::Results results = call.shapeResults(arguments, device, prepared.tensors);
  const auto isUnused = [](const at::Tensor& lent) { return lent.use_count() == 1; };
  if (!prepared.isKnown || std::ranges::any_of(prepared.tensors, isUnused)) {
    forecast_->learn(prepared.key, call.newResults(), allocations);
  }
  call.recycle();
  for (auto* deliveries : {&results.ofMovedArguments, &results.ofNewTensors}) {
    for (Delivery& delivery : *deliveries) {
      if (!stream.tryRunNow([&] { delivery.run(); })) {
        stream.queueBrief([delivery = std::move(delivery)] { delivery.run(); });
      }
    }
  }
  return std::move(results.values);
}

}  // namespace pgsim
