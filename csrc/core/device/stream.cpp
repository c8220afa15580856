#include "core/device/stream.h"

#include <pthread.h>

#include <thread>
#include <utility>

#include "core/device/memory_map.h"
#include "core/record/invariant.h"

namespace pgsim {
namespace {

thread_local int unlimitedDepth = 0;

std::atomic<double> stretchShare{0};
// A shorter sleep would take far longer than it is asked to.
constexpr Duration kShortestLag = std::chrono::milliseconds(1);
// Events time no kernel as shorter than this, though a small send here is only a copy.
constexpr Duration kShortestKernel = std::chrono::microseconds(2);

// Runs a task that may write to memory. Returns how much longer a slow device would have taken.
Duration runBrief(const Stream::Task& task) {
  const std::shared_lock writing(pageWriters());
  const double share = stretchShare.load(std::memory_order_relaxed);
  const TimePoint start = share == 0 ? TimePoint{} : Clock::now();
  task();
  return share == 0 ? Duration{}
                    : std::chrono::duration_cast<Duration>((Clock::now() - start) * share);
}

}  // namespace

Stream::Unlimited::Unlimited() { ++unlimitedDepth; }
Stream::Unlimited::~Unlimited() { --unlimitedDepth; }

struct Stream::Queue {
  struct Entry {
    Task task;
    bool isKernel;
  };

  std::mutex mutex;  // Guards every field.
  std::condition_variable wakeWorker;
  std::condition_variable taskFinished;
  std::deque<Entry> waiting;
  size_t waitingKernels = 0;
  std::optional<TimePoint> runningSince;
  bool hasWorker = false;
  bool closed = false;
  Duration lag{};  // Only the task that runs touches it, so it needs no lock.

  // What a slow device is now to sleep for.
  Duration takeLag(Duration more) {
    return (lag += more) < kShortestLag ? Duration{} : std::exchange(lag, {});
  }

  bool idle() const { return waiting.empty() && !runningSince; }

  // Runs `task` with the lock released and the stream marked as taken.
  void run(std::unique_lock<std::mutex>& lock, const Task& task) {
    struct Release {
      Queue& queue;
      std::unique_lock<std::mutex>& lock;
      ~Release() {
        lock.lock();
        queue.runningSince.reset();
        queue.taskFinished.notify_all();
        if (!queue.waiting.empty()) {
          queue.wakeWorker.notify_one();
        }
      }
    };
    runningSince = Clock::now();
    lock.unlock();
    const Release release{*this, lock};
    task();
  }

  void work() {
    pthread_setname_np(pthread_self(), "pgsim_stream");
    std::unique_lock lock(mutex);
    while (true) {
      Clock::wait(wakeWorker, lock, {},
                  [this] { return waiting.empty() ? closed : !runningSince; });
      if (waiting.empty()) {
        return;
      }
      PGSIM_ASSERT(!runningSince && waitingKernels <= waiting.size());
      Entry entry = std::move(waiting.front());
      waiting.pop_front();
      waitingKernels -= entry.isKernel;
      // What the task holds is freed outside the lock too.
      run(lock, [&entry] { std::exchange(entry.task, nullptr)(); });
    }
  }
};

Stream::Stream(std::shared_ptr<DeviceHealth> health, int priority)
    : health_(std::move(health)), priority_(priority), queue_(std::make_shared<Queue>()) {}

Stream::~Stream() {
  const std::lock_guard lock(queue_->mutex);
  queue_->closed = true;
  queue_->wakeWorker.notify_one();
}

void Stream::stretchAllWork(double share) { stretchShare = share; }

void Stream::push(Task task, bool isKernel) {
  std::unique_lock lock(queue_->mutex);
  if (isKernel) {
    Clock::wait(queue_->taskFinished, lock, {},
                [this] { return queue_->waitingKernels < kLaunchQueueDepth; });
    ++queue_->waitingKernels;
  }
  queue_->waiting.push_back({std::move(task), isKernel});
  if (!std::exchange(queue_->hasWorker, true)) {
    std::thread([queue = queue_] { queue->work(); }).detach();
  }
  queue_->wakeWorker.notify_one();
}

void Stream::launch(Task task) {
  push(
      [health = health_, before = health_->interruptions(), task = std::move(task)] {
        if (!health->failed() && health->interruptions() == before) {
          const TimePoint earliestEnd = Clock::now() + kShortestKernel;
          task();
          while (Clock::now() < earliestEnd) {
          }
        }
      },
      /*isKernel=*/unlimitedDepth == 0);
}

void Stream::queueBrief(Task task) {
  launch([queue = queue_.get(), task = std::move(task)] {
    if (const Duration lag = queue->takeLag(runBrief(task)); lag != Duration{}) {
      Clock::sleepFor(lag);
    }
  });
}

void Stream::launchBrief(Task task) {
  if (!health_->failed() && !tryRunNow(task)) {
    queueBrief(std::move(task));
  }
}

bool Stream::tryRunNow(const Task& task, Duration patience) {
  std::unique_lock lock(queue_->mutex);
  if (!queue_->idle()) {
    const Duration spent = Clock::now() - queue_->runningSince.value_or(Clock::now());
    if (spent >= patience || !Clock::wait(queue_->taskFinished, lock, patience - spent,
                                          [this] { return queue_->idle(); })) {
      return false;
    }
  }
  Duration lag{};
  queue_->run(lock, [&] { lag = queue_->takeLag(runBrief(task)); });
  if (lag != Duration{}) {
    // The host goes on, and only the stream is late.
    lock.unlock();
    push([lag] { Clock::sleepFor(lag); }, /*isKernel=*/false);
  }
  return true;
}

void Stream::whenReached(Task signal) {
  idle() ? signal() : push(std::move(signal), /*isKernel=*/false);
}

Mark Stream::mark() {
  VectorClock clock = RaceChecker::instance().mark(timeline_);
  auto latch = std::make_shared<Latch>();
  whenReached([latch] { latch->open(); });
  return {std::move(latch), std::move(clock)};
}

void Stream::waitFor(const Mark& mark, Timeout limit) {
  RaceChecker::instance().wait(timeline_, mark.clock);
  if (!mark.isReached()) {
    push(
        [latch = mark.latch, limit, health = health_] {
          if (!latch->wait(limit)) {
            health->fail(DeviceError::WaitTimeout);
          }
        },
        /*isKernel=*/false);
  }
}

void Stream::synchronize() {
  const Mark end = mark();
  end.latch->wait();
  RaceChecker::instance().reach(end.clock);
}

bool Stream::query() {
  const VectorClock clock = RaceChecker::instance().mark(timeline_);
  if (!idle()) {
    return false;
  }
  RaceChecker::instance().observe(clock);
  return true;
}

bool Stream::idle() const {
  const std::lock_guard lock(queue_->mutex);
  return queue_->idle();
}

}  // namespace pgsim
