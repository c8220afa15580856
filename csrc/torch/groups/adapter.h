// What the shared code needs to know about one class of process group, stock or subclassed. Each
// folder under torch/backends defines an adapter.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "core/comm/ticket.h"
#include "torch/groups/collective_call.h"

namespace pgsim {

class GroupAdapter {
 public:
  // The adapter for a call with tensors on `device`. Null if the backend's class is unknown.
  static const GroupAdapter* of(c10d::Backend& backend, c10::DeviceType device);

  virtual bool owns(c10d::Backend& backend, c10::DeviceType device) const = 0;
  // The SeqNum that the group will log for this call, which it has not seen yet.
  virtual uint64_t nextSequenceNumber(std::string_view op, c10d::Backend& backend) const;

  // The lock that its watchdog needs for each heartbeat. Null if there is no such lock to be had.
  virtual std::mutex* watchdogLock(c10d::Backend&) const { return nullptr; }
  // Call with that lock held.
  virtual bool watchdogRuns(c10d::Backend&) const { return false; }

  // Makes the call, with the ticket's effects and its record. By default the group calls the
  // vendor's library: a stand-in that takes the ticket, or the real one.
  virtual void run(CollectiveCall& call, c10d::Backend& backend, Ticket ticket) const;

 protected:
  // Lists the adapter, which must be a global. So the build chooses one by compiling its file.
  GroupAdapter();
  ~GroupAdapter() = default;

 private:
  const GroupAdapter* const next_;
};

}  // namespace pgsim
