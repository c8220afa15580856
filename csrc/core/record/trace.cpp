#include "core/record/trace.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>

#include <new>

#include "core/numerics/inspect.h"
#include "core/record/file_header.h"
#include "core/record/job.h"

namespace pgsim {
namespace {

constexpr size_t kTraceBytes = sizeof(FileHeader) + Trace::kCapacity * sizeof(CallRecord);
constexpr int64_t kRecordsPerGrowth = 256;

std::atomic<bool> anyCallFailed{false};

int64_t timeStamp() { return Duration(Clock::now().time_since_epoch()).count(); }

uint32_t skippedMilliseconds() {
  static const auto offset =
      reinterpret_cast<int64_t (*)()>(dlsym(RTLD_DEFAULT, "pgsim_clock_offset"));
  return offset == nullptr ? 0 : static_cast<uint32_t>(offset() / 1'000'000);
}

}  // namespace

void TracedCall::addPart() const {
  if (*this) {
    ++record_->unfinishedParts;
    record_->flags |= CallRecord::kLaunched;
  }
}

void TracedCall::start() const {
  if (*this) {
    record_->entered = 0;
    record_->started = timeStamp();
  }
}

void TracedCall::enter() const {
  if (*this) {
    record_->entered = timeStamp();
  }
}

void TracedCall::endPart(bool succeeded) const {
  if (*this && !(record_->flags & CallRecord::kFailed)) {
    record_->ended = timeStamp();
    if (succeeded) {
      --record_->unfinishedParts;
    } else {
      record_->flags |= CallRecord::kFailed;
      anyCallFailed = true;
    }
  }
}

void TracedCall::addFingerprint(uint64_t fingerprint) const {
  if (*this) {
    record_->fingerprint = fingerprintOfBoth(record_->fingerprint, fingerprint);
    record_->flags |= CallRecord::kHasFingerprint;
  }
}

void TracedCall::amendFingerprint(uint64_t change) const {
  if (*this) {
    record_->fingerprint += change;
  }
}

void TracedCall::flag(CallRecord::Flag flag) const {
  if (*this) {
    record_->flags |= flag;
  }
}

void TracedCall::unflag(CallRecord::Flag flag) const {
  if (*this) {
    record_->flags &= ~flag;
  }
}

Trace& Trace::instance() {
  static Trace& trace = *[] {
    pthread_atfork(nullptr, nullptr, [] { new (&instance()) Trace; });
    return new Trace;
  }();
  return trace;
}

bool Trace::hasAnyCallFailed() { return anyCallFailed; }

Trace::~Trace() {
  if (isOpen()) {
    munmap(reinterpret_cast<FileHeader*>(records_.load()) - 1, kTraceBytes);
  }
}

void Trace::open(const std::string& path) {
  const std::lock_guard lock(mutex_);
  unlink(path.c_str());  // A process that still writes to it keeps its own copy.
  file_.emplace(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  void* base = mmap(nullptr, kTraceBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_->get(), 0);
  if (base == MAP_FAILED ||
      write(file_->get(), &kCallsHeader, sizeof kCallsHeader) != sizeof kCallsHeader) {
    return Job::instance().markIncomplete();
  }
  records_ = reinterpret_cast<CallRecord*>(static_cast<FileHeader*>(base) + 1);
}

TracedCall Trace::begin(const CallFacts& facts) {
  const std::lock_guard lock(mutex_);
  return add(facts, ++positions_[{facts.group, facts.channel}], 0);
}

void Trace::refuse(const TracedCall& call) {
  const std::lock_guard lock(mutex_);
  if (call && !(call.record_->flags & CallRecord::kLaunched)) {
    --positions_[{call.record_->facts.group, call.record_->facts.channel}];
    call.flag(CallRecord::kRefused);
    call.endPart(false);
  }
}

TracedCall Trace::noteStep(uint64_t elements) {
  const std::lock_guard lock(mutex_);
  return add({.count = elements}, ++steps_, CallRecord::kIsWeights);
}

void Trace::restartSteps() {
  const std::lock_guard lock(mutex_);
  steps_ = 0;
}

TracedCall Trace::add(const CallFacts& facts, uint32_t position, uint16_t flags) {
  const int64_t index = written_ < kCapacity
                            ? written_
                            : kKeptFirst + (written_ - kKeptFirst) % (kCapacity - kKeptFirst);
  if (!isOpen() || !makeRoomFor(index)) {
    return {};
  }
  CallRecord& record = records_[index];
  record.serial = 0;
  record.facts = facts;
  record.position = position;
  record.steps = steps_;
  record.issued = timeStamp();
  record.skippedMilliseconds = skippedMilliseconds();
  for (auto* time : {&record.started, &record.entered, &record.ended}) {
    time->store(0, std::memory_order_relaxed);
  }
  record.fingerprint.store(0, std::memory_order_relaxed);
  record.unfinishedParts.store(0, std::memory_order_relaxed);
  record.flags.store(flags, std::memory_order_relaxed);
  record.serial = ++written_;
  return TracedCall(record);
}

// A write to a hole on a full disk would kill the process.
bool Trace::makeRoomFor(int64_t index) {
  if (written_ >= kCapacity || index % kRecordsPerGrowth != 0 ||
      posix_fallocate(file_->get(), sizeof(FileHeader) + index * sizeof(CallRecord),
                      kRecordsPerGrowth * sizeof(CallRecord)) == 0) {
    return true;
  }
  records_ = nullptr;
  Job::instance().markIncomplete();
  return false;
}

}  // namespace pgsim
