// One call of a c10d:: dispatcher operator, on its way to any backend.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "core/numerics/corruption.h"
#include "core/record/trace.h"

namespace pgsim {

class CollectiveCall {
 public:
  // `name` is the torch.distributed function. The arguments are on top of `stack`.
  CollectiveCall(std::string_view name, const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                 torch::jit::Stack& stack);

  c10d::ProcessGroup& group() const { return *group_; }
  // The other rank of a send or a receive, in the group.
  std::optional<int> peer() const;
  // Whether the caller has to wait for its work.
  bool isAsync() const;
  // The first tensor that holds this rank's data on that side. Undefined if there is none.
  at::Tensor tensorFor(Corruption::In side) const;
  // The first argument's tensors, which are what the work's future holds.
  std::vector<at::Tensor> results() const;

  // Of its tensors. -1 for the host, and for a barrier, whose tensor is torch's own.
  int deviceIndex() const;

  // What the ranks must agree on. The group and the site are left for the caller.
  CallFacts facts() const;
  // The name of the type that they must agree on, if any.
  std::string_view typeName() const;

  // Each of these two replaces the arguments with the results.
  void run();
  void returnInstead(c10::intrusive_ptr<c10d::Work> work);
  // After run(). Null if the backend has nothing to wait for.
  c10::intrusive_ptr<c10d::Work> work() const;

  // Makes the same call later, on any thread.
  std::function<c10::intrusive_ptr<c10d::Work>()> deferred() const;

  const std::string_view name;

 private:
  std::optional<int> integer(const char* argumentName) const;
  bool isAlikeOnAllRanks() const;

  const c10::OperatorHandle op_;
  const c10::DispatchKeySet keys_;
  torch::jit::Stack& stack_;
  const torch::jit::Stack arguments_;
  const c10::intrusive_ptr<c10d::ProcessGroup> group_;
};

Contents contentsOf(const at::Tensor& tensor);
// For a tensor on the host.
bool holdsNonFinite(const at::Tensor& tensor);
// On any device. It waits for the values.
void corruptTensor(const at::Tensor& tensor, const Corruption& corruption);

}  // namespace pgsim
