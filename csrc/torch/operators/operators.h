// Runs a simulated device's ATen operators as their CPU kernels, in the order of its streams.
#pragma once

#include "core/device/graph.h"
#include "torch/operators/accesses.h"
#include "torch/operators/dropping.h"
#include "torch/operators/result_forecast.h"

namespace pgsim {

// How the device's own kernel for one operator differs from the CPU's.
struct KernelRules {
  using Check = std::function<void(const Stack& arguments)>;

  Check check{};  // Throws or warns where that kernel would. It may be empty.
  bool takesHostScalars = true;
};

// Reads a generator's seed and offset for one launch of a captured kernel.
using CapturedDraw = std::function<std::pair<uint64_t, uint64_t>()>;

// What differs between vendors.
struct DeviceBackend {
  struct Current {
    Device& device;
    Stream& stream;
    c10::StreamId id;
  };

  c10::DeviceType type;
  c10::DispatchKey key;
  // The stream that an operator on this device goes to. Throws the vendor's error if it has failed.
  Current (*current)(c10::DeviceIndex index);
  // Waits for that stream as the vendor's own code does, with its errors.
  void (*wait)(c10::DeviceIndex index);
  c10::DeviceIndex (*currentIndex)();
  KernelRules (*rulesOf)(const c10::OperatorHandle& op);
  // How far a random kernel that fills this tensor moves its generator.
  uint64_t (*offsetsUsed)(const at::Tensor& filled);
  // Whether each launch waits for its kernel, and whether the first one has to load it.
  bool (*launchesBlock)();
  bool (*loadsLazily)();
  // These two are for a vendor that has graphs. The first moves the generator on by `offsets`.
  CapturedDraw (*captureDraw)(at::Generator& generator, uint64_t offsets) = nullptr;
  // Raises the vendor's error for what is not simulated.
  void (*refuse)(const std::string& name) = nullptr;
};

// A kernel that stands in for the device's own.
class HostKernel {
 public:
  HostKernel(const DeviceBackend& backend, const c10::OperatorHandle& op);

  Stack call(Stack arguments) const;
  // Runs on `device`, wherever the arguments are.
  Stack call(Stack arguments, c10::Device device) const;
  const c10::OperatorHandle& op() const { return op_; }

 private:
  // Empty if the arguments are on different devices and the operator allows that.
  std::optional<c10::Device> deviceOf(const Stack& arguments) const;
  // Puts the device's default one in the place of none.
  at::Generator generatorOf(Stack& arguments, c10::Device device) const;
  uint64_t offsetsUsed(const Stack& arguments) const;
  uint64_t drawSeed(Stack& arguments, c10::Device device) const;
  void noteLaunch() const;
  bool waitsForValues(const Stack& arguments) const;
  std::optional<HostCall> rehearse(const Stack& arguments) const;
  Stack queue(const HostCall& rehearsal, const Stack& arguments, c10::Device device,
              uint64_t seed) const;
  Stack capture(Capture& capture, Stream& stream, Stack arguments, c10::Device device) const;
  // Empty unless it is skipped, for want of values.
  std::optional<Stack> skip(Stream& stream, const Stack& arguments, c10::Device device) const;
  Stack callOn(c10::Device device, Stream& stream, const Stack& arguments, uint64_t seed) const;

  const DeviceBackend& backend_;
  const c10::OperatorHandle op_;
  const KernelRules rules_;
  mutable std::atomic<bool> hasLaunched_{false};
  const bool isForeach_;
  const bool resultDependsOnValues_;
  const OperatorAccesses accesses_;
  std::optional<size_t> generatorIndex_;
  // Null if the results cannot be foreseen, or are only the arguments.
  const std::unique_ptr<ResultForecast> forecast_;
  const DroppingKernel dropping_{op_};
};

// Drops this thread's warnings while it lives.
class IgnoreWarnings : c10::WarningHandler {
  void process(const c10::Warning&) override {}
  const c10::WarningUtils::WarningHandlerGuard guard_{this};
};

bool isOneOf(const c10::OperatorHandle& op, std::initializer_list<std::string_view> names);

// Whether the device's own kernel only handles memory and shapes, and so runs as it is.
bool launchesNoKernel(const c10::OperatorHandle& op);

}  // namespace pgsim
