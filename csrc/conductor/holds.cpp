#include "conductor/holds.h"

#include <algorithm>
#include <utility>

#include "conductor/real_time.h"

namespace pgsim::conductor {
namespace {

using Odds = OutsideWait::Odds;

// The real time that a run gives, in all, to background waits that are only likely to lead outside.
constexpr Nanoseconds kGrace = 10 * kSecond;
constexpr Nanoseconds kHoldWorthTelling = 2 * kSecond;
// A longer gap between two looks was spent on work.
constexpr Nanoseconds kLongestGap = 50 * kMillisecond;
constexpr uint32_t kRetriesOfAPoll = 3;
constexpr size_t kMostTold = 8;

}  // namespace

std::optional<OutsideWait> Holds::awaitedBy(const SleepingThread& sleeper, const WaitSlot* slot) {
  auto wait = outside_.awaitedBy(sleeper, slot != nullptr);
  if (!wait && slot != nullptr && slot->sought == Sought::Server) {
    wait = {Odds::Likely, "its next try at a server that is not the job's"};
  }
  return wait;
}

bool Holds::keepsTimeReal(const SleepingThread& sleeper, const WaitSlot* slot) {
  if (slot != nullptr) {
    doubtPolling(sleeper, *slot);
  }
  const auto wait = awaitedBy(sleeper, slot);
  if (!wait) {
    return false;
  }
  const bool isLikely = wait->odds == Odds::Likely;
  const bool holds = wait->odds == Odds::Certain || (isLikely && isForeground(sleeper));
  if (holds || (isLikely && graceUsed_ < kGrace)) {
    hold(sleeper, *wait, !holds);
    return true;
  }
  if (doubt.empty() && (isLikely || isForeground(sleeper))) {
    doubt = describe(sleeper.process, sleeper.thread) + " waited for " + wait->what;
  }
  return false;
}

void Holds::hold(const SleepingThread& sleeper, const OutsideWait& wait, bool usesGrace) {
  const Nanoseconds now = realNow();
  const Nanoseconds held = std::min(now - std::exchange(lastHold_, now), kLongestGap);
  graceUsed_ += usesGrace ? held : 0;
  heldFor_ += held;
  if (heldFor_ >= kHoldWorthTelling) {
    heldFor_ = 0;
    const std::string length =
        usesGrace ? " for up to " + std::to_string(kGrace / kSecond) + " s" : "";
    tellOnce(News::Note, "time stays real" + length + " while " +
                             describe(sleeper.process, sleeper.thread) + " waits for " + wait.what);
  }
}

// A loop on descriptors, as a DataLoader's, is judged by where they lead.
void Holds::doubtPolling(const SleepingThread& sleeper, const WaitSlot& slot) {
  if (slot.retries == kMostCountedWaits) {
    tellOnce(News::Note, describe(sleeper.process, sleeper.thread) + " has waited " +
                             std::to_string(kMostCountedWaits) +
                             " times with no progress, so its short waits may now end late. If it "
                             "counts them, use --clock real");
  }
  const bool polls = slot.retries >= kRetriesOfAPoll && !slot.isOnDescriptors;
  if (doubt.empty() && polls && (isForeground(sleeper) || slot.sought == Sought::File)) {
    doubt = describe(sleeper.process, sleeper.thread) + " polled";
  }
}

void Holds::noteLongWork(int process, int thread) {
  tellOnce(News::Passing, "time stays real while " + describe(process, thread) + " computes");
}

void Holds::tellOnce(News kind, const std::string& text) {
  if (told_.size() < kMostTold && told_.insert(text).second) {
    tell_(kind, text.c_str());
  }
}

bool Holds::isForeground(const SleepingThread& sleeper) const {
  const auto& ranks = ranks_.byProcess();
  return sleeper.thread == sleeper.process && (ranks.empty() || ranks.contains(sleeper.process));
}

std::string Holds::describe(int process, int thread) const {
  const auto named = [](int id) { return std::to_string(id) + " (" + threadName(id) + ")"; };
  const auto rank = ranks_.byProcess().find(process);
  const std::string owner = rank == ranks_.byProcess().end()
                                ? "process " + named(process)
                                : "rank " + std::to_string(rank->second.number);
  return (thread == process ? "the main thread" : "thread " + named(thread)) + " of " + owner;
}

}  // namespace pgsim::conductor
