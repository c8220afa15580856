#pragma once

#include "core/faults/matcher.h"

namespace pgsim {

struct Batch;
class Communicator;

// Follows one process through the job, asks the matcher at every moment and applies the effects.
class Injector {
 public:
  // `backend` is that of the collective at which the fault fired, or else the fault's own, which
  // may be null.
  using Effect = std::function<void(const Fault& fault, const void* backend)>;

  // Never destroyed. A forked child keeps the faults, but not the rank.
  static Injector& instance();

  explicit Injector(Job& job) : job_(job), matcher_(job) {}
  ~Injector();

  // In place of a kind's name: for the effect that finds a worker, acts on it and confirms that.
  static constexpr char kOnAWorker[] = "on a worker";

  // Call before any fault of that kind is armed.
  void setEffect(const std::string& kind, Effect effect);
  void apply(const Fault& fault, const void* backend);

  // A local fault that waits for no particular moment fires at once.
  uint64_t arm(Fault fault);
  void disarm(const void* backend);
  bool hasFired(uint64_t handle);
  bool hasFaults() const { return hasFaults_; }

  // The rank that the launcher gave this process. It holds if a moment comes before any other word.
  void expect(Identity identity);
  void takeRank(Identity identity);
  void place(int host, int attempt);
  std::optional<int> rank();

  // Logs each moment from now on, up to a limit, for a search that wants to know them.
  void survey() { surveys_ = true; }
  // Whether it has any use for moments.
  bool listens() const { return hasFaults_ || surveys_; }

  void startStep();
  // Returns the phase before. An empty one means none.
  std::string setPhase(std::string phase);
  void enterCall(const std::string& name, const std::string& function);
  void leaveCall(const std::string& name);

  // Applies the faults that fire, but returns those that act on the collective, communicator or
  // gradient of this moment, which only the caller has. It must confirm their receipts.
  std::vector<Fault> reach(const Moment& moment);

  // An io_error with a duration goes on failing the rank's calls, in later attempts too.
  void startLastingError(const Fault& fault);
  int lastingErrorAt(const Moment& moment);
  // False if the last call that failed was just like this one, as a job may try again and again.
  bool isNewFileError(const Question& call, int error);

  // These two are for the stand-ins, and go by the thread's ticket if it has one.
  // Adds the effects and the trace to `call`. With no ticket, `op` and the communicator's last
  // label stand in.
  void reachLibraryCall(std::string_view op, Communicator& communicator, Batch& call);
  // Throws CommFailure for an init_error.
  void reachCommInit();
  // On hardware the stand-ins match nothing, even if they play its part.
  void useHardware() { isOnHardware_ = true; }
  bool isOnHardware() const { return isOnHardware_; }

 private:
  void takeRankLocked(Identity identity);
  void startTimer();
  void recordProgress(const Moment& moment);
  Receipt receiptFor(const Fault& fault, const Moment& moment);
  void logMoment(const Moment& moment);
  // Releases `lock` before any effect runs.
  std::vector<Fault> reach(std::unique_lock<std::mutex>& lock, const Moment& moment,
                           std::optional<uint64_t> only = {});
  void forgetProcess();

  Job& job_;
  std::map<std::string, Effect> effects_;
  std::atomic<bool> hasFaults_{false};
  std::atomic<bool> surveys_{false};
  std::atomic<bool> isOnHardware_{false};
  std::atomic<uint32_t> timerBell_{0};

  std::mutex mutex_;  // Guards everything below.
  Matcher matcher_;
  std::optional<Identity> expected_;
  Position position_;
  std::set<std::string> opsSeen_;
  std::set<std::string> groupsSeen_;
  std::string lastFileError_;
  int64_t momentsLogged_ = 0;
  bool timerRuns_ = false;
  bool closing_ = false;
};

}  // namespace pgsim
