#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "core/base/latch.h"
#include "core/device/device_health.h"

namespace pgsim {

// Runs tasks one at a time, in order. Its thread starts when the first task has to wait.
class Stream {
 public:
  using Task = std::function<void()>;

  // A device's launch queue is finite: past this many waiting kernels the host blocks.
  static constexpr size_t kLaunchQueueDepth = 1024;

  explicit Stream(std::shared_ptr<DeviceHealth> health, int priority = 0);
  // Queued tasks still run.
  ~Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  // Queues a task that may block. A failure or a stop of the device drops it. It must not throw.
  void launch(Task task);
  // The same for a task that cannot block, which an idle stream runs on the caller's thread.
  void launchBrief(Task task);
  // Runs `task` on the caller's thread if the stream is idle or becomes so within `patience`.
  // Gives up at once behind a task that has run for longer than that. `task` may throw.
  bool tryRunNow(const Task& task, Duration patience = {});

  // Opens when everything launched so far has finished.
  std::shared_ptr<Latch> record();
  // Later tasks wait until `latch` opens. A wait that outlasts `limit` fails the device.
  void waitFor(std::shared_ptr<Latch> latch, Timeout limit = {});
  void synchronize();
  bool idle() const;

  DeviceHealth& health() const { return *health_; }
  int priority() const { return priority_; }

 private:
  struct Queue;
  void push(Task task, bool isKernel);

  const std::shared_ptr<DeviceHealth> health_;
  const int priority_;
  const std::shared_ptr<Queue> queue_;  // Shared with the thread, which may outlive the stream.
};

}  // namespace pgsim
