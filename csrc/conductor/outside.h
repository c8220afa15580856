// Tells whether a sleeping thread waits for something that the job's clock does not govern.
#pragma once

#include "conductor/processes.h"

namespace pgsim::conductor {

// Whether its system call ends by itself, on the kernel's clock.
bool hasTimeLimit(const SleepingThread& sleeper);

class Outside {
 public:
  explicit Outside(const Processes& processes) : processes_(processes) {}

  // Names the terminal, socket, pipe or lock that it waits for, if that leads out of the job.
  std::optional<std::string> awaitedBy(const SleepingThread& sleeper);
  // Call when the job has done something, as a process of it may since have taken the other end.
  void forget() {
    std::erase_if(leadsOut_,
                  [&](const auto& known) { return known.second || leadsOut_.size() > 1 << 16; });
  }

 private:
  bool leadsOut(int process, int descriptor, const std::string& target);
  bool socketLeadsOut(uint64_t inode) const;
  // Whether a process of the job has `target` open with one of the permission bits in `modes`.
  bool isHeld(const std::string& target, unsigned modes) const;
  bool lockIsHeldOutside(int waiter) const;

  const Processes& processes_;
  std::map<std::string, bool> leadsOut_;
};

}  // namespace pgsim::conductor
