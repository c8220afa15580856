// What one process called, and how far its device got with each call. The file is mapped, so it
// survives SIGKILL. pgsim/record/calls.py reads it.
#pragma once

#include <map>
#include <string>

#include "core/base/clock.h"
#include "core/base/descriptor.h"

namespace pgsim {

struct CallFacts {
  static constexpr int32_t kCollective = 0;

  // Both index tables in the event log. Zero means unknown.
  uint16_t group = 0;
  uint16_t site = 0;
  int16_t peer = -1;  // The root, or the other end, by its rank in the group.
  int16_t reduction = -1;
  uint32_t seq = 0;
  // Calls pair up across ranks by their position among those of the same group and channel.
  int32_t channel = kCollective;
  uint64_t count = 0;
};

struct CallRecord {
  enum Flag : uint16_t {
    kLaunched = 1,
    kFailed = 2,
    kRefused = 4,  // It threw before it reached the device, and so gave up its position.
    kNonFiniteInput = 8,
    kHasFingerprint = 16,
    kIsWeights = 32,    // No call, but the parameters after an optimizer's step.
    kAborted = 64,      // Its stream went on as if it had completed.
    kConnecting = 128,  // The library is holding the host while it connects.
  };

  std::atomic<int64_t> serial;  // From 1. It publishes the plain fields.
  CallFacts facts;
  uint32_t position;
  uint32_t steps;
  // Nanoseconds on the monotonic clock, or zero.
  int64_t issued;
  std::atomic<int64_t> started;  // Its stream got to it.
  std::atomic<int64_t> entered;  // Its peers could see it.
  std::atomic<int64_t> ended;
  std::atomic<uint64_t> fingerprint;
  uint32_t skippedMilliseconds;  // By the job's clock, before it was issued.
  std::atomic<uint16_t> flags;
  std::atomic<uint16_t> unfinishedParts;
};
static_assert(sizeof(CallRecord) == 88);

// Does nothing if it is empty, or once a later call has taken its record.
class TracedCall {
 public:
  TracedCall() = default;
  explicit TracedCall(CallRecord& record) : record_(&record), serial_(record.serial) {}

  explicit operator bool() const { return record_ != nullptr && record_->serial == serial_; }

  // A call may reach the device in several parts. Each is added, started, entered and ended.
  void addPart() const;
  void start() const;
  void enter() const;
  void endPart(bool succeeded) const;
  void addFingerprint(uint64_t fingerprint) const;
  // For a change to the result after it was seen.
  void amendFingerprint(uint64_t change) const;
  void flag(CallRecord::Flag flag) const;
  void unflag(CallRecord::Flag flag) const;

 private:
  friend class Trace;
  CallRecord* record_ = nullptr;
  int64_t serial_ = 0;
};

class Trace {
 public:
  // The first calls are kept, and the latest go round the rest of the file.
  static constexpr int64_t kKeptFirst = 2048;
  static constexpr int64_t kCapacity = 32768;

  // Never destroyed. A forked child starts with none open.
  static Trace& instance();

  ~Trace();
  void open(const std::string& path);
  static bool hasAnyCallFailed();
  bool isOpen() const { return records_ != nullptr; }

  TracedCall begin(const CallFacts& facts);
  // The call threw.
  void refuse(const TracedCall& call);
  // Counts an optimizer's step, and returns the record for its weights.
  TracedCall noteStep(uint64_t elements);
  void restartSteps();

 private:
  TracedCall add(const CallFacts& facts, uint32_t position, uint16_t flags);
  bool makeRoomFor(int64_t index);

  std::atomic<CallRecord*> records_{nullptr};
  std::mutex mutex_;  // Guards the rest.
  std::optional<Descriptor> file_;
  int64_t written_ = 0;
  uint32_t steps_ = 0;
  std::map<std::pair<uint16_t, int32_t>, uint32_t> positions_;
};

}  // namespace pgsim
