// A device event that several processes record and wait for.
#pragma once

#include "core/device/stream.h"
#include "core/transport/shared_file.h"

namespace pgsim {

class SharedEvent {
 public:
  // Valid in any process, for as long as the one that made the event lives.
  struct Name {
    GroupId file;
    uint32_t slot;
  };

  // Both throw CommFailure.
  SharedEvent();
  explicit SharedEvent(const Name& name);
  ~SharedEvent();
  SharedEvent(const SharedEvent&) = delete;
  SharedEvent& operator=(const SharedEvent&) = delete;

  const Name& name() const { return name_; }
  void record(Stream& stream);
  // By whichever process.
  Mark lastRecord();

 private:
  struct Slot {
    std::atomic<uint32_t> recorded;
    std::atomic<uint32_t> reached;
    std::atomic<uint32_t> bell;
  };

  const Name name_;
  const std::shared_ptr<Slot> slot_;
  bool isOwn_ = false;

  std::mutex mutex_;  // Guards the two below, which stand for the record of that number.
  uint32_t number_ = 0;
  Mark mark_;
};

}  // namespace pgsim
