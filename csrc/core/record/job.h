// What outlives a rank: the job's counters and its event log. Both survive SIGKILL.
#pragma once

#include <concepts>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <string>

#include "core/record/counters.h"
#include "core/record/event_log.h"

namespace pgsim {

class Job {
 public:
  // The job in PGSIM_JOB, or the one that the process has joined since. Never destroyed.
  static Job& instance();

  // Until it joins a job, counters are private to this process and nothing is logged.
  Job() = default;
  explicit Job(const std::string& folder) { join(folder); }
  ~Job();

  // `folder` holds the files that the supervisor made. No other thread may be using this object.
  // Counters that were taken before stay valid but are not this job's, so no static may keep one.
  void join(const std::string& folder);

  // Every process of the job gets the same counter for the same keys. It starts at zero.
  template <std::integral... Keys>
  Counter& counter(counters::Family<sizeof...(Keys)> family, Keys... keys) {
    std::string name = family.name;
    (name.append("/").append(std::to_string(keys)), ...);
    return counterNamed(name);
  }
  // For a name that Python has made.
  Counter& counterNamed(const std::string& name);
  // Raises kProgress with no lock or look-up, as each collective and step does it.
  void noteProgress() { ++*progress_; }

  // Appends one line to the event log, with the process and the time.
  template <class... Fields>
  void log(const events::Kind<Fields...>& kind, typename Fields::Value... values) const {
    if (!logPath_.empty()) {
      std::string room(EventLine::roomFor((EventLine::textBytesOf(values) + ... + 0)), '\0');
      EventLine(room, getpid(), timeOfEvent(), kind, values...).appendTo(logPath_.c_str());
    }
  }
  // Says that some of the record is lost, which fails the run.
  void markIncomplete() const;

  // Tells the report, once for each name, that the job asked for something that is not simulated.
  void logUnsimulated(const std::string& name);

 private:
  static int64_t timeOfEvent();
  void mapCounters();
  Counter& findOrAddSlot(const std::string& name);

  std::string logPath_;
  std::string countersPath_;
  std::span<std::byte> mapped_;
  std::span<CounterSlot> slots_;

  std::mutex mutex_;  // Guards the three below.
  std::map<std::string, Counter*> known_;
  std::map<std::string, Counter> private_;
  std::set<std::string> unsimulated_;

  Counter* progress_ = &counter(counters::kProgress);
};

}  // namespace pgsim

// For a process that was forked from one with no job. Call it before any thread uses pgsim.
extern "C" void pgsim_join_job(const char* jobFolder);
