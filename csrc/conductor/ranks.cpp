#include "conductor/ranks.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include <cstdlib>
#include <utility>

#include "core/record/event_log.h"

namespace pgsim::conductor {
namespace {

// The rest of a line of JSON from the value of `key` on, or nothing.
std::string_view valueOf(std::string_view line, const std::string& key) {
  const size_t start = line.find(':', line.find('"' + key + "\":"));
  return start == line.npos ? "" : line.substr(start + 1 + line.substr(start).starts_with(": "));
}

}  // namespace

Ranks::Ranks(const std::string& jobFolder)
    : log_(open((jobFolder + "/" + kEventLogName).c_str(), O_RDONLY | O_CLOEXEC)) {}

bool Ranks::readLog() {
  const std::string text = std::move(unfinishedLine_) + readRest(log_.get());
  bool anyJoined = false;
  size_t start = 0;
  for (size_t end; (end = text.find('\n', start)) != text.npos; start = end + 1) {
    const std::string_view line(text.data() + start, end - start);
    const auto is = [kind = valueOf(line, "event")](const auto& wanted) {
      return kind.starts_with(std::string("\"").append(wanted.name).append("\""));
    };
    const bool joins = is(events::kJoining) || is(events::kRank);
    if (joins || is(events::kLaunched)) {
      Rank& rank = byProcess_[std::atoi(valueOf(line, "pid").data())];
      if (!rank.hasJoined) {
        rank.number = std::atoi(valueOf(line, "rank").data());
        anyJoined |= rank.hasJoined = joins;
      }
    }
  }
  unfinishedLine_ = text.substr(start);
  return anyJoined;
}

bool Ranks::dropEnded(const Processes& processes) {
  bool anyHadJoined = false;
  std::erase_if(byProcess_, [&](const auto& entry) {
    const bool hasEnded = !processes.ids().contains(entry.first);
    anyHadJoined |= hasEnded && entry.second.hasJoined;
    return hasEnded;
  });
  return anyHadJoined;
}

void Ranks::askForStacks() {
  for (auto& [process, rank] : byProcess_) {
    if (rank.stacksThread == 0) {
      rank.stacksThread = threadNamed(process, kStacksThread);
    }
    if (rank.stacksThread != 0 &&
        syscall(SYS_tgkill, process, rank.stacksThread, nudgeSignal()) != 0) {
      rank.stacksThread = 0;
    }
  }
}

}  // namespace pgsim::conductor
