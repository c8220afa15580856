#include "conductor/processes.h"

#include <dirent.h>
#include <fcntl.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>

#include "core/base/descriptor.h"

namespace pgsim::conductor {
namespace {

// What follows the name in a stat file: the state, and then the parent.
const char* afterName(const std::string& stat) {
  const size_t end = stat.rfind(") ");
  return end == std::string::npos ? "X 0" : stat.c_str() + end + 2;
}

// The process that reads a rank's stacks is pgsim's own. The thread that made it waits for it.
bool readsStacks(const std::string& stat) {
  return stat.find(std::string("(") + kStacksThread + ") ") != std::string::npos;
}

}  // namespace

std::string readFile(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return readRest(file.get());
}

std::string readRest(int file) {
  std::string text;
  char block[4096];
  for (ssize_t size; (size = read(file, block, sizeof block)) > 0;) {
    text.append(block, size);
  }
  return text;
}

char stateOf(const std::string& folder) { return *afterName(readFile(folder + "/stat")); }

std::string threadName(int thread) {
  const std::string name = readFile(procPath(thread) + "/comm");
  return name.substr(0, name.find('\n'));
}

int threadNamed(int process, const std::string& name) {
  for (const int thread : numberedEntries(procPath(process) + "/task")) {
    if (threadName(thread) == name) {
      return thread;
    }
  }
  return 0;
}

std::vector<int> numberedEntries(const std::string& folder) {
  std::vector<int> numbers;
  if (DIR* listing = opendir(folder.c_str())) {
    while (const dirent* entry = readdir(listing)) {
      if (entry->d_name[0] >= '0' && entry->d_name[0] <= '9') {
        numbers.push_back(std::atoi(entry->d_name));
      }
    }
    closedir(listing);
  }
  return numbers;
}

bool Processes::refresh() {
  std::vector<int> all = numberedEntries("/proc");
  std::ranges::sort(all);
  const auto isGone = [&](int id) { return !std::ranges::binary_search(all, id); };
  bool changed = std::erase_if(ids_, isGone) != 0;
  std::erase_if(strangers_, isGone);
  std::erase_if(cpuTimes_, [&](const auto& entry) { return isGone(entry.first); });

  std::map<int, int> parentOfNew;
  for (const int id : all) {
    if (ids_.contains(id) || strangers_.contains(id)) {
      continue;
    }
    if (const std::string stat = readFile(procPath(id) + "/stat"); !readsStacks(stat)) {
      parentOfNew[id] = std::atoi(afterName(stat) + 2);
    }
  }
  const auto adopt = [&](const auto& entry) {
    const bool ours = entry.second == root_ || ids_.contains(entry.second);
    return ours && ids_.insert(entry.first).second;
  };
  while (std::erase_if(parentOfNew, adopt) != 0) {
    changed = true;
  }
  for (const auto& [id, parent] : parentOfNew) {
    // If its parent has only just gone, the next look shows who has adopted it.
    if (parent == 0 || parent == root_ || strangers_.contains(parent) || id == root_) {
      strangers_.insert(id);
    }
  }
  return changed;
}

Nanoseconds Processes::cpuTime() {
  Nanoseconds total = 0;
  for (const int id : ids_) {
    clockid_t clock = 0;
    timespec time{};
    if (clock_getcpuclockid(id, &clock) == 0 && clock_gettime(clock, &time) == 0) {
      total += cpuTimes_[id] = time.tv_sec * kSecond + time.tv_nsec;
    }
  }
  return lastCpuTime_ = total;
}

Nanoseconds Processes::lastCpuTimeOf(int process) const {
  const auto found = cpuTimes_.find(process);
  return found == cpuTimes_.end() ? 0 : found->second;
}

std::optional<std::pair<int, int>> Processes::findRunningThread() const {
  for (const int process : ids_) {
    for (const int thread : numberedEntries(procPath(process) + "/task")) {
      if (stateOf(threadPath(process, thread)) == 'R') {
        return {{process, thread}};
      }
    }
  }
  return std::nullopt;
}

}  // namespace pgsim::conductor
