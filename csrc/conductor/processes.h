// The job's processes and threads, as /proc shows them.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/record/clock_page.h"

namespace pgsim::conductor {

// Empty if it cannot be read, as when its process has ended.
std::string readFile(const std::string& path);
std::string readRest(int file);
std::string threadName(int thread);
int threadNamed(int process, const std::string& name);  // Zero if it has none.
std::vector<int> numberedEntries(const std::string& folder);
inline std::string procPath(int process) { return "/proc/" + std::to_string(process); }

struct SleepingThread {
  static constexpr long kUnreadable = -100;

  int process;
  int thread;
  long call;  // The system call that it is in.
  std::array<uint64_t, 6> arguments;
};

// The descendants of a subreaper.
class Processes {
 public:
  explicit Processes(int root) : root_(root) {}

  // Returns whether any has started or ended.
  bool refresh();
  const std::set<int>& ids() const { return ids_; }
  Nanoseconds cpuTime();
  // As of the last call of cpuTime.
  Nanoseconds lastCpuTimeOf(int process) const;

  // Empty unless all slept at one instant. Those that a signal has stopped are left out.
  std::optional<std::vector<SleepingThread>> allAsleep();
  // Empty if it is not asleep.
  static std::optional<SleepingThread> sleeperOf(int process, int thread);
  // The process and the thread.
  std::optional<std::pair<int, int>> findRunningThread() const;

 private:
  bool addSleepers(int process, std::vector<SleepingThread>& sleepers) const;

  const int root_;
  std::set<int> ids_;
  std::set<int> strangers_;
  std::map<int, Nanoseconds> cpuTimes_;
};

}  // namespace pgsim::conductor
