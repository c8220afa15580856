#pragma once

#include <unistd.h>

#include "core/comm/batch.h"
#include "core/comm/ticket.h"
#include "core/device/host.h"

namespace pgsim {

// One rank's handle on a group of ranks. Hold it in a shared_ptr.
class Communicator : public std::enable_shared_from_this<Communicator> {
 public:
  static constexpr int kMaxSize = 1024;

  // Where it runs, if not in this process's own job and host.
  struct Site {
    Job& job = Job::instance();
    int host = thisHost();
  };

  Communicator(Device& device, Rules rules, Site site)
      : device_(device), rules_(rules), site_(site) {}
  Communicator(Device& device, Rules rules) : Communicator(device, rules, Site{}) {}

  // These four block until the peers have called, or until the limit, an abort, or a failure or
  // stop of the device. They throw CommFailure.
  void join(const GroupId& id, int size, int rank);
  // Makes `child` a member of the ranks that give the same color, in order of key. A rank that
  // wants no part passes null.
  void split(int color, int key, Communicator* child);
  // The same among all ranks but `excluded`, who do not call.
  void shrink(std::vector<int> excluded, Communicator& child);
  // Makes the connections that `batch` lists.
  void connect(Batch& batch);

  // Lists `connection` in `batch`, unless it has been made.
  void require(const Connection& connection, Batch& batch) const;
  // Takes device memory for as long as this lives. Throws CommFailure if there is no room.
  void holdDeviceMemory(size_t realBytes);

  // Batches run in the order of these calls, whatever their streams.
  void launch(Stream& stream, Batch batch);
  // Its batches and those of `other` then run in one order. Call it before the first launch.
  void shareOrderWith(const Communicator& other) { order_ = other.order_; }
  // It is reached when all batches launched so far have left the device.
  Mark lastBatch();
  // Frees this rank's batches, now and later, with their results unfinished. Peers are not told.
  void dropBatches();
  bool dropsBatches() const { return batchesDropped_.isOpen(); }
  // Runs batches again after that. It waits for no peer, but its batches wait until theirs have
  // resumed too.
  void resume();
  // Also closes it, and ends a set-up that is waiting.
  void abort();
  // Closes its connections. A peer on another host that still needs it gets an error.
  void close();
  // Valid after join().
  Bootstrap& bootstrap() { return *bootstrap_; }

  // The first asynchronous error sticks.
  void fail(const CommFailure& failure);
  // Tells the job's record, if the failure came from the network.
  void record(const CommFailure& failure) const;
  std::optional<CommFailure> failure();

  // Valid after join().
  int rank() const { return endpoint_->rank(); }
  int size() const { return endpoint_->size(); }
  Device& device() const { return device_; }
  const Rules& rules() const { return rules_; }

  // The process group that last used this communicator, for calls that come without a ticket. Like
  // those calls, it is for one thread at a time.
  GroupLabel& label() { return label_; }

 private:
  struct Flight;
  struct Order {
    std::mutex mutex;  // Guards lastBatch.
    Mark lastBatch;
  };

  void openSegment(const GroupId& id, int size, int rank);
  void derive(const std::vector<int>& callers, int color, int key, Communicator* child);
  bool execute(const Batch& batch);

  Device& device_;
  const Rules rules_;
  const Site site_;
  // For the job's clock, and for the report on a job that hangs.
  Counter& activity_ = site_.job.counter(counters::kActivity);
  Counter& progress_ = site_.job.counter(counters::kProgress);
  Counter& inFlight_ = site_.job.counter(counters::kInFlight, getpid());
  Communicator* parent_ = nullptr;  // Set while joining as a child, which its abort also ends.
  Latch batchesDropped_;
  std::atomic<bool> aborted_{false};
  GroupLabel label_;

  std::shared_ptr<Order> order_ = std::make_shared<Order>();
  std::vector<std::shared_ptr<void>> deviceMemory_;
  uint64_t resumptions_ = 0;

  // Used by one batch at a time.
  std::optional<CollectiveRunner> collectives_;
  std::optional<TransferRunner> transfers_;

  std::mutex mutex_;  // Guards the three below. The first two are set once.
  std::optional<Endpoint> endpoint_;
  std::optional<Bootstrap> bootstrap_;
  std::optional<CommFailure> failure_;
};

}  // namespace pgsim
