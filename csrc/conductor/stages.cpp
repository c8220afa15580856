#include "conductor/stages.h"

#include <algorithm>

namespace pgsim::conductor {
namespace {

constexpr Nanoseconds kLeastCpuOfAStage = 100 * kMillisecond;
constexpr int kRunsOfALoop = 5;

// Empty once it has ended.
std::string commandOf(int process) {
  std::string command = readFile(procPath(process) + "/cmdline");
  std::ranges::replace(command, '\0', ' ');
  return command;
}

}  // namespace

bool Stages::advance(const Processes& processes, const Ranks& ranks, Nanoseconds stall) {
  const auto& rankOf = ranks.byProcess();
  bool advanced = false;
  std::erase_if(running_, [&](const auto& entry) {
    const auto& [id, process] = entry;
    if (processes.ids().contains(id)) {
      return !rankOf.empty() && !rankOf.contains(id);
    }
    // A monitor may be costly too, but it is idle for most of the time.
    const bool computed = process.cpu >= std::max(kLeastCpuOfAStage, stall / 8);
    advanced |= ++runs_[process.command].ends == 1 || computed;
    return true;
  });
  for (const int id : processes.ids()) {
    const auto rank = rankOf.find(id);
    if (rank == rankOf.end() && !rankOf.empty()) {
      continue;
    }
    // Any but a rank is read each time, as it may have been caught between fork and exec.
    const std::string command =
        rank == rankOf.end() ? commandOf(id) : "rank " + std::to_string(rank->second.number);
    if (!command.empty()) {
      Running& process = running_[id];
      process.cpu = processes.lastCpuTimeOf(id);
      if (process.command != command) {
        process.command = command;
        advanced |= ++runs_[command].starts == 1;
      }
    }
  }
  return advanced;
}

bool Stages::isLooping() const {
  return std::ranges::any_of(running_, [&](const auto& entry) {
    const auto runs = runs_.find(entry.second.command);
    return runs != runs_.end() && runs->second.ends >= kRunsOfALoop;
  });
}

}  // namespace pgsim::conductor
