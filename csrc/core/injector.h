#pragma once

#include "core/matcher.h"

namespace pgsim {

// Follows one process through the job, asks the matcher at every moment and applies the effects.
class Injector {
 public:
  // Acts on the framework's own objects. `backend` is that of the collective at which the fault
  // fired, or else the fault's own, which may be null.
  using Effect = std::function<void(const Fault& fault, const void* backend)>;

  // Never destroyed. A forked child keeps the faults, but not the rank.
  static Injector& instance();

  explicit Injector(Job& job) : job_(job), matcher_(job) {}

  // Call before any fault of that kind is armed.
  void setEffect(FaultKind kind, Effect effect);

  // A local fault that waits for neither a collective nor a step fires at once.
  uint64_t arm(Fault fault);
  void disarm(const void* backend);
  bool hasFired(uint64_t handle);
  bool hasFaults() const { return hasFaults_; }

  // The rank that the launcher gave this process. It holds if a step or a collective comes before
  // any default group.
  void expect(Identity identity);
  void join(Identity identity);
  std::optional<int> rank();
  void startStep();
  // Called by a stand-in for each collective, send or receive. `libraryOp` and `label` stand in for
  // a missing ticket, and a ticket updates `label`.
  std::vector<CollectiveEffect> reachCollective(std::string_view libraryOp, GroupLabel& label);

 private:
  void takeRank(Identity identity);
  void recordProgress(const Moment& moment);
  // Releases `lock` before any effect runs.
  std::vector<CollectiveEffect> reach(std::unique_lock<std::mutex>& lock, Moment moment,
                                      std::optional<uint64_t> only = {});
  void forgetProcess();

  Job& job_;
  std::map<FaultKind, Effect> effects_;
  std::atomic<bool> hasFaults_{false};

  std::mutex mutex_;  // Guards everything below.
  Matcher matcher_;
  std::optional<Identity> expected_;
  std::optional<Identity> identity_;
  uint64_t step_ = 0;
  std::set<std::string> opsSeen_;
  std::set<std::string> groupsSeen_;
};

}  // namespace pgsim
