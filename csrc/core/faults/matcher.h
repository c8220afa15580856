#pragma once

#include <list>

#include "core/comm/ticket.h"
#include "core/faults/fault.h"
#include "core/record/job.h"
#include "core/record/question.h"

namespace pgsim {

// How far a process has come.
struct Position {
  std::optional<Identity> identity{};
  int host = 0;
  int attempt = 1;
  uint64_t step = 0;
  std::string phase{};
  // The watched Python functions that are running, as the faults name them.
  std::multiset<std::string> calls{};
  // For each such name, the module and name of the function that last matched it.
  std::map<std::string, std::string> functions{};
};

// A point in a rank's life at which a fault can fire.
struct Moment {
  Trigger trigger = Trigger::Boundary;
  std::string_view call{};  // The function that is being entered.

  // Of a collective, or of the one for which a communicator is made.
  std::string_view op{};
  const GroupLabel* group = nullptr;
  std::optional<uint64_t> seq{};
  Contents input = Contents::Nothing;
  Contents output = Contents::Nothing;

  const Question* file = nullptr;
  // In a process under the rank.
  bool inWorker = false;

  // Under a vendor's C interface, which an exception cannot cross.
  bool inLibrary = false;
  // On a backend that the plan is not about.
  bool outsidePlan = false;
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
  std::vector<Fault> match(const Position& position, const Moment& moment,
                           std::optional<uint64_t> only = {});
  // How long until a fault may next fire with no moment of the job's own. Empty if none ever will.
  Timeout untilNextTimer(const Position& position) const;
  // What an earlier io_error that still lasts gives at this moment, or zero.
  int lastingErrorAt(const Position& position, const Moment& moment) const;
  // Whether a fault fires as a worker enters this function.
  bool awaitsCallInWorker(const std::string& name) const;
  // `nth` counts within a process, so a forked child starts again.
  void forgetMatches();

 private:
  struct Armed {
    Fault fault;
    uint64_t handle;
    uint64_t matches = 0;
    int64_t draws = 0;
    int64_t firings = 0;
  };

  // No value while the fault that it comes after has not matched.
  std::optional<TimePoint> dueTime(const Fault& fault) const;
  bool isDue(const Fault& fault) const;
  bool fires(Armed& armed, const Position& position, const Moment& moment);
  bool claimFiring(const Fault& fault, int rank);

  Job& job_;
  std::list<Armed> armed_;
  std::set<uint64_t> fired_;
  uint64_t nextHandle_ = 0;
};

}  // namespace pgsim
