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
inline std::string threadPath(int process, int thread) {
  return procPath(process) + "/task/" + std::to_string(thread);
}
// The letter in the `stat` of a process's or a thread's folder.
char stateOf(const std::string& folder);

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
  // Both are as of the last call of cpuTime.
  Nanoseconds lastCpuTime() const { return lastCpuTime_; }
  Nanoseconds lastCpuTimeOf(int process) const;

  bool rootSleeps() const { return stateOf(procPath(root_)) == 'S'; }
  // The process and the thread.
  std::optional<std::pair<int, int>> findRunningThread() const;

 private:
  const int root_;
  std::set<int> ids_;
  std::set<int> strangers_;
  std::map<int, Nanoseconds> cpuTimes_;
  Nanoseconds lastCpuTime_ = 0;
};

}  // namespace pgsim::conductor
