#pragma once

#include <list>

#include "core/fault.h"
#include "core/job.h"
#include "core/ticket.h"

namespace pgsim {

// A point in a rank's life at which a fault can fire.
struct Moment {
  // Set at a collective. The other moments are joining the job and starting a step.
  std::optional<std::string_view> op{};
  const GroupLabel* group = nullptr;
  std::optional<uint64_t> seq{};
  uint64_t step = 0;
  std::optional<Identity> identity{};
};

// Decides which faults fire. Not thread-safe.
class Matcher {
 public:
  explicit Matcher(Job& job) : job_(job) {}

  // Returns a handle that is never reused.
  uint64_t arm(Fault fault);
  void disarm(const void* backend);
  bool empty() const { return armed_.empty(); }
  bool hasFired(uint64_t handle) const { return fired_.contains(handle); }

  // The faults that fire now: all that match, or only the one with the handle `only`.
  std::vector<Fault> match(const Moment& moment, std::optional<uint64_t> only = {});
  // `nth` counts within a process, so a forked child starts again.
  void forgetMatches();

 private:
  struct Armed {
    Fault fault;
    uint64_t handle;
    uint64_t matches = 0;
  };

  bool fires(Armed& armed, const Moment& moment);

  Job& job_;
  std::list<Armed> armed_;
  std::set<uint64_t> fired_;
  uint64_t nextHandle_ = 0;
};

}  // namespace pgsim
