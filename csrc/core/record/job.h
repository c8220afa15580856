// What outlives a rank: the job's counters and its event log. Both survive SIGKILL.
#pragma once

#include <atomic>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <variant>

namespace pgsim {

class Job {
 public:
  using Counter = std::atomic<int64_t>;
  using Field = std::pair<std::string_view, std::variant<int64_t, std::string_view>>;

  // The job in PGSIM_JOB. Never destroyed.
  static Job& instance();

  // `folder` holds the files that the supervisor made. With none, counters are private to this
  // process and nothing is logged.
  explicit Job(std::string folder = {});
  ~Job();

  // Every process of the job gets the same counter for the same name. It starts at zero.
  Counter& counter(const std::string& name);
  void raiseCounterTo(const std::string& name, int64_t value);

  // Appends one line of JSON to events.jsonl, with the process and the time.
  void log(std::string_view event, std::initializer_list<Field> fields = {}) const;
  // Says that some of the record is lost, which fails the run.
  void markIncomplete() const;

  // Tells the report, once for each name, that the job asked for something that is not simulated.
  void logUnsimulated(const std::string& name);

 private:
  // The file `counters` is an array of these, filled from the start. pgsim/job/state.py reads it.
  struct Slot {
    char name[56];
    Counter value;
  };

  Counter& findOrAddSlot(const std::string& name);

  const std::string folder_;
  Slot* slots_ = nullptr;
  size_t slotCount_ = 0;

  std::mutex mutex_;  // Guards the three below.
  std::map<std::string, Counter*> known_;
  std::map<std::string, Counter> private_;
  std::set<std::string> unsimulated_;
};

// A communicator of this process failed by itself, and not for want of a peer.
inline void logCommFailure(Job& job, std::string_view message) {
  job.log("comm_failed", {{"message", message}});
}

inline void logLinkFailure(Job& job, std::string_view message) {
  job.log("link_failed", {{"message", message}});
}

}  // namespace pgsim
