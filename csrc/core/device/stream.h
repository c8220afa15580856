#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "core/base/latch.h"
#include "core/device/device_health.h"
#include "core/order/checker.h"

namespace pgsim {

// A place in a stream: when the simulation gets there, and what the program may then rely on.
struct Mark {
  std::shared_ptr<Latch> latch;
  VectorClock clock;

  bool isReached() const { return !latch || latch->isOpen(); }
};

// Runs tasks one at a time, in order. Its thread starts when the first task has to wait.
class Stream {
 public:
  using Task = std::function<void()>;

  // A device's launch queue is finite: past this many waiting kernels the host blocks.
  static constexpr size_t kLaunchQueueDepth = 1024;

  // While one lives, its thread's launches take no place in that queue.
  class Unlimited {
   public:
    Unlimited();
    ~Unlimited();
    Unlimited(const Unlimited&) = delete;
    Unlimited& operator=(const Unlimited&) = delete;
  };

  explicit Stream(std::shared_ptr<DeviceHealth> health, int priority = 0);
  // Queued tasks still run.
  ~Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  // From now on, each task of this process that cannot block takes longer by this share.
  static void stretchAllWork(double share);

  // Queues a task that may block. A failure or a stop of the device drops it. It must not throw.
  void launch(Task task);
  // The same for a task that cannot block, and so may write to memory.
  void queueBrief(Task task);
  // The same, but an idle stream runs it on the caller's thread.
  void launchBrief(Task task);
  // Runs `task` on the caller's thread if the stream is idle or becomes so within `patience`.
  // Gives up at once behind a task that has run for longer than that. `task` may throw.
  bool tryRunNow(const Task& task, Duration patience = {});

  // Calls `signal` when everything launched so far has finished or been dropped.
  void whenReached(Task signal);
  // It is reached when everything launched so far has finished.
  Mark mark();
  // These are orders that the program asked for, so the race checker hears of them. A wait that
  // outlasts `limit` fails the device.
  void waitFor(const Mark& mark, Timeout limit = {});
  void synchronize();
  // Whether it is idle, which the program may then rely on.
  bool query();
  bool idle() const;

  Timeline& timeline() { return timeline_; }

  DeviceHealth& health() const { return *health_; }
  int priority() const { return priority_; }

 private:
  struct Queue;
  void push(Task task, bool isKernel);

  const std::shared_ptr<DeviceHealth> health_;
  const int priority_;
  const std::shared_ptr<Queue> queue_;  // Shared with the thread, which may outlive the stream.
  Timeline timeline_;
};

}  // namespace pgsim
