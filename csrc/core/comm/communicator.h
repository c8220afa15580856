#pragma once

#include <unistd.h>

#include <map>

#include "core/comm/batch.h"
#include "core/comm/ticket.h"
#include "core/device/host.h"

namespace pgsim {

// One rank's handle on a group of ranks. Hold it in a shared_ptr.
class Communicator : public std::enable_shared_from_this<Communicator> {
 public:
  static constexpr int kMaxSize = 1024;

  // NCCL has neither limit. HCCL has both.
  struct Limits {
    Timeout setup{};
    // Past this the communicator and the device fail, with the text that `describeTimeout` gives.
    Timeout batch{};
    std::string (*describeTimeout)() = nullptr;
  };

  // Where it runs, if not in this process's own job and host.
  struct Site {
    Job& job = Job::instance();
    int host = thisHost();
    Settings settings = Settings::fromEnvironment();
  };

  Communicator(Device& device, Limits limits, Site site)
      : device_(device), limits_(limits), site_(site) {}
  Communicator(Device& device, Limits limits) : Communicator(device, limits, Site{}) {}
  explicit Communicator(Device& device) : Communicator(device, Limits{}) {}

  // These four block until every rank has called, or until the limit, an abort, or a failure or
  // stop of the device. They throw CommFailure.
  void join(const GroupId& id, int size, int rank);
  // Makes `child` a member of the ranks that give the same color, in order of key. A rank that
  // wants no part passes null.
  void split(int color, int key, Communicator* child);
  // The same among all ranks but `excluded`, who do not call.
  void shrink(std::vector<int> excluded, Communicator& child);

  // Checks that every rank gives the same signature.
  void setUpLinks(const Signature& firstCollective);

  // Batches run in the order of these calls, whatever their streams.
  void launch(Stream& stream, Batch batch);
  // Opens when all batches launched so far have left the device.
  std::shared_ptr<Latch> lastBatch();
  // Frees this rank's batches, now and later, with their results unfinished. Peers are not told.
  void dropBatches();
  bool dropsBatches() const { return batchesDropped_.isOpen(); }
  // Also closes it, and ends a set-up that is waiting.
  void abort();
  // Closes its connections. A peer on another host that still needs it gets an error.
  void close();
  // Blocks until the other processes of this host have closed it or ended, or until an abort.
  void awaitLocalPeers();

  // The first asynchronous error sticks.
  void fail(const CommFailure& failure);
  std::optional<CommFailure> failure();

  // Valid after join().
  int rank() const { return endpoint_->rank(); }
  int size() const { return endpoint_->size(); }
  Device& device() const { return device_; }
  const Limits& limits() const { return limits_; }

  // The process group that last used this communicator, for calls that come without a ticket. Like
  // those calls, it is for one thread at a time.
  GroupLabel& label() { return label_; }

 private:
  struct Flight;

  std::vector<int> everyone() const;
  // Returns what each of `callers` gave. Exchanges for different purposes are counted apart.
  std::vector<Proposal> exchange(const std::vector<int>& callers, int purpose,
                                 const Proposal& mine);
  void derive(const std::vector<int>& callers, int color, int key, Communicator* child);
  template <class Predicate>
  void awaitSetup(Predicate ready);
  void refuseSharedDevices() const;
  void awaitLinks();
  bool execute(const Batch& batch);

  Device& device_;
  const Limits limits_;
  const Site site_;
  // For the job's clock, and for the report on a job that hangs.
  Counter& activity_ = site_.job.counter(counters::kActivity);
  Counter& progress_ = site_.job.counter(counters::kProgress);
  Counter& inFlight_ = site_.job.counter(counters::kInFlight, getpid());
  Communicator* parent_ = nullptr;  // Set while joining as a child, which its abort also ends.
  Latch batchesDropped_;
  std::atomic<bool> aborted_{false};
  GroupLabel label_;

  // Used by one exchange() at a time.
  std::map<std::vector<int>, uint64_t> exchangesByKind_;
  uint64_t exchanges_ = 0;

  // Used by one batch at a time.
  std::optional<CollectiveRunner> collectives_;
  std::optional<TransferRunner> transfers_;

  std::mutex mutex_;  // Guards the three below. The endpoint is set once.
  std::optional<Endpoint> endpoint_;
  std::shared_ptr<Latch> lastBatch_;
  std::optional<CommFailure> failure_;
};

}  // namespace pgsim
