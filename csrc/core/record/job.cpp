#include "core/record/job.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <chrono>
#include <cstdlib>
#include <cstring>

#include "core/base/descriptor.h"
#include "core/record/file_header.h"

namespace pgsim {

Job& Job::instance() {
  static Job& job = *[] {
    const char* folder = std::getenv("PGSIM_JOB");
    return folder == nullptr || *folder == '\0' ? new Job : new Job(folder);
  }();
  return job;
}

Job::~Job() {
  if (!mapped_.empty()) {
    munmap(mapped_.data(), mapped_.size());
  }
}

void Job::join(const std::string& folder) {
  logPath_ = folder + "/" + kEventLogName;
  countersPath_ = folder + "/counters";
  known_.clear();
  mapCounters();
  progress_ = &counter(counters::kProgress);
  // What was refused while the libraries loaded is missing from this job too.
  for (const std::string& name : unsimulated_) {
    log(events::kUnsimulated, name);
  }
}

// An earlier job's stay mapped, as something may still hold one.
void Job::mapCounters() {
  mapped_ = {};
  slots_ = {};
  const Descriptor file(open(countersPath_.c_str(), O_RDWR | O_CLOEXEC));
  struct stat status{};
  void* base = MAP_FAILED;
  if (file.valid() && fstat(file.get(), &status) == 0) {
    base = mmap(nullptr, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  }
  if (base == MAP_FAILED || std::memcmp(base, &kCountersHeader, sizeof kCountersHeader) != 0) {
    return markIncomplete();  // The job may have removed its folder. The supervisor will say so.
  }
  mapped_ = {static_cast<std::byte*>(base), static_cast<size_t>(status.st_size)};
  const std::span body = mapped_.subspan(sizeof(FileHeader));
  slots_ = {reinterpret_cast<CounterSlot*>(body.data()), body.size() / sizeof(CounterSlot)};
}

Counter& Job::counterNamed(const std::string& name) {
  const std::lock_guard lock(mutex_);
  Counter*& known = known_[name];
  if (known == nullptr) {
    known = slots_.empty() ? &private_[name] : &findOrAddSlot(name);
  }
  return *known;
}

Counter& Job::findOrAddSlot(const std::string& name) {
  // Opened anew, because a forked child would share the lock of a kept descriptor.
  const Descriptor file(open(countersPath_.c_str(), O_RDWR | O_CLOEXEC));
  if (name.size() < sizeof(CounterSlot::name) && file.lock()) {
    for (CounterSlot& slot : slots_) {
      if (slot.name[0] == '\0') {
        // A touch of a hole on a full disk would kill the process, and a search ends one slot on.
        const off_t offset = reinterpret_cast<std::byte*>(&slot) - mapped_.data();
        if (posix_fallocate(file.get(), offset, 2 * sizeof slot) != 0) {
          break;
        }
        name.copy(slot.name, name.size());
      }
      if (name == slot.name) {
        return slot.value;
      }
    }
  }
  markIncomplete();
  return private_[name];
}

void Job::markIncomplete() const {
  if (!logPath_.empty()) {
    markRecordAsIncomplete(logPath_.c_str());
  }
}

int64_t Job::timeOfEvent() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void Job::logUnsimulated(const std::string& name) {
  const std::lock_guard lock(mutex_);
  if (unsimulated_.insert(name).second) {
    log(events::kUnsimulated, name);
  }
}

}  // namespace pgsim

void pgsim_join_job(const char* jobFolder) { pgsim::Job::instance().join(jobFolder); }
