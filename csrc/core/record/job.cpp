#include "core/record/job.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "core/base/descriptor.h"
#include "core/record/event_log.h"

namespace pgsim {
namespace {

void appendJsonString(std::string& line, std::string_view text) {
  line += '"';
  for (const char character : text) {
    if (character == '"' || character == '\\' || static_cast<unsigned char>(character) < ' ') {
      char escape[8];
      std::snprintf(escape, sizeof escape, "\\u%04x", character);
      line += escape;
    } else {
      line += character;
    }
  }
  line += '"';
}

}  // namespace

Job& Job::instance() {
  static Job& job = *[] {
    const char* folder = std::getenv("PGSIM_JOB");
    return new Job(folder == nullptr ? "" : folder);
  }();
  return job;
}

Job::Job(std::string folder) : folder_(std::move(folder)) {
  if (folder_.empty()) {
    return;
  }
  const Descriptor file(open((folder_ + "/counters").c_str(), O_RDWR | O_CLOEXEC));
  struct stat status{};
  void* base = MAP_FAILED;
  if (file.valid() && fstat(file.get(), &status) == 0) {
    base = mmap(nullptr, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  }
  if (base == MAP_FAILED) {
    markIncomplete();  // The job may have removed its folder. The supervisor will say so.
    return;
  }
  slots_ = static_cast<Slot*>(base);
  slotCount_ = status.st_size / sizeof(Slot);
}

Job::~Job() {
  if (slots_ != nullptr) {
    munmap(slots_, slotCount_ * sizeof(Slot));
  }
}

Job::Counter& Job::counter(const std::string& name) {
  const std::lock_guard lock(mutex_);
  Counter*& known = known_[name];
  if (known == nullptr) {
    known = slots_ == nullptr ? &private_[name] : &findOrAddSlot(name);
  }
  return *known;
}

Job::Counter& Job::findOrAddSlot(const std::string& name) {
  // Opened anew, because a forked child would share the lock of a kept descriptor.
  const Descriptor file(open((folder_ + "/counters").c_str(), O_RDWR | O_CLOEXEC));
  const size_t usable = name.size() < sizeof(Slot::name) && file.lock() ? slotCount_ : 0;
  for (size_t index = 0; index < usable; ++index) {
    Slot& slot = slots_[index];
    if (slot.name[0] == '\0') {
      // A touch of a hole on a full disk would kill the process, and a search ends one slot on.
      if (posix_fallocate(file.get(), index * sizeof slot, 2 * sizeof slot) != 0) {
        break;
      }
      name.copy(slot.name, name.size());
    }
    if (name == slot.name) {
      return slot.value;
    }
  }
  markIncomplete();
  return private_[name];
}

void Job::markIncomplete() const {
  if (!folder_.empty()) {
    markRecordAsIncomplete((folder_ + "/events.jsonl").c_str());
  }
}

void Job::raiseCounterTo(const std::string& name, int64_t value) {
  Counter& highest = counter(name);
  for (int64_t seen = highest; seen < value && !highest.compare_exchange_weak(seen, value);) {
  }
}

void Job::log(std::string_view event, std::initializer_list<Field> fields) const {
  if (folder_.empty()) {
    return;
  }
  std::string line = "{\"event\":";
  appendJsonString(line, event);
  line += ",\"pid\":" + std::to_string(getpid());
  const std::chrono::nanoseconds time = std::chrono::steady_clock::now().time_since_epoch();
  line += ",\"time\":" + std::to_string(time.count());
  for (const auto& [key, value] : fields) {
    line += ',';
    appendJsonString(line, key);
    line += ':';
    if (const auto* text = std::get_if<std::string_view>(&value)) {
      appendJsonString(line, *text);
    } else {
      line += std::to_string(std::get<int64_t>(value));
    }
  }
  line += "}\n";
  appendEvent((folder_ + "/events.jsonl").c_str(), line.data(), line.size());
}

void Job::logUnsimulated(const std::string& name) {
  const std::lock_guard lock(mutex_);
  if (unsimulated_.insert(name).second) {
    log("unsimulated", {{"name", name}});
  }
}

}  // namespace pgsim
