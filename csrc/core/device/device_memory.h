// The account of one device's memory, which all the job's processes on its host draw on.
#pragma once

#include <sys/types.h>

#include <map>
#include <mutex>

#include "core/record/counters.h"

namespace pgsim {

// The host that this process is on.
int thisHost();

class DeviceMemory {
 public:
  DeviceMemory(int device, size_t capacityBytes) : device_(device), capacityBytes_(capacityBytes) {}
  ~DeviceMemory();

  size_t capacityBytes() const { return capacityBytes_; }
  size_t freeBytes();
  // The bytes that each live process holds.
  std::map<pid_t, size_t> users();
  // False if the device is full.
  bool charge(size_t bytes);
  void refund(size_t bytes);
  // Moves this process's share, once it is known to be on another host.
  void followHost();

 private:
  Counter& ownShare();
  size_t usedByAll() const;
  // The kernel's driver takes back what a process held when it ends, however it ends.
  void forgetEndedUsers() const;

  const int device_;
  const size_t capacityBytes_;

  std::mutex mutex_;  // Guards the rest.
  Counter* share_ = nullptr;
  int host_ = 0;
  pid_t process_ = 0;
};

}  // namespace pgsim
