// State and helpers that the NCCL interface's files share.
#pragma once

#include <nccl.h>

#include "core/comm/communicator.h"
#include "cuda/context/capture.h"

struct ncclComm {
  struct ScaledSum {
    pgsim::Reduction reduction;
    ncclDataType_t type;
  };

  // `parent` gives what a null `config` leaves open.
  ncclComm(pgsim::Device& device, const ncclConfig_t* config, const ncclComm* parent = nullptr);

  const std::shared_ptr<pgsim::Communicator> core;
  const bool blocking;
  const bool sharesWithChildren;
  // While this is above zero the communicator's state is ncclInProgress.
  std::atomic<int> unfinishedJobs{0};
  std::atomic<bool> joined{false};
  std::atomic<bool> finalized{false};
  std::atomic<bool> revoked{false};

  // Graphs hold this, and it cannot be destroyed or aborted until they have let go.
  std::shared_ptr<void> holdForGraph();
  void awaitGraphs();

  // NCCL allows one thread at a time to issue calls on a communicator, so these have no lock.
  std::map<int, ScaledSum> scaledSums;
  int nextScaledSum = ncclNumOps;

 private:
  std::once_flag firstCapture_;
  std::mutex graphsMutex_;  // Guards graphEnds_.
  std::vector<std::shared_ptr<pgsim::Latch>> graphEnds_;
};

namespace pgsim::nccl {

using Comm = std::shared_ptr<ncclComm>;

// A handle is valid from `adopt` to `retire`. `find` throws CommFailure for any other.
ncclComm_t adopt(Comm comm);
void retire(ncclComm_t handle);
Comm find(ncclComm_t handle);
// Also throws if the communicator is still being set up or has failed.
Comm findReady(ncclComm_t handle);

// From the job's variables.
Rules rulesOfJob();
Connection connectionOfCollectives();
Connection connectionOf(const Transfer& transfer);

// Keeps the failure's text for ncclGetLastError, and returns its code.
ncclResult_t report(const CommFailure& failure);

// Runs the body of an API call, which may throw CommFailure.
template <class Body>
ncclResult_t guarded(Body body) {
  try {
    body();
    return ncclSuccess;
  } catch (const CommFailure& failure) {
    return report(failure);
  }
}

inline void require(bool holds, CommError code, const std::string& message) {
  if (!holds) {
    throw CommFailure(code, message);
  }
}

// A library call that went into a graph.
struct CapturedPiece {
  CapturedPiece(std::string_view name, Batch batch);

  std::string_view name;
  Batch batch;
  std::shared_ptr<CapturedCall> call;  // Null if it did not come from the framework.
  bool isFirstOfCall = false;
};

// What launches them again, as one batch.
Graph::Issue replayOf(const Comm& comm, std::vector<CapturedPiece> pieces);

// The calls between the outermost ncclGroupStart and ncclGroupEnd of a thread.
class CallGroup {
 public:
  // Work that can block the host, such as joining or draining. It may throw CommFailure.
  struct Job {
    std::vector<Comm>
        comms;  // In progress while it runs, and failed if it fails and does not block.
    bool blocking;
    std::function<void()> run;
  };

  // Runs `body` as a call inside the current group, or as a group of its own.
  static ncclResult_t call(const std::function<void(CallGroup&)>& body);
  static void start();
  static ncclResult_t end();

  // `name` is the call's torch.distributed name.
  void add(std::string_view name, const Comm& comm, cudaStream_t stream, Batch call);
  void add(Job job) { jobs_.push_back(std::move(job)); }

 private:
  struct Launch {
    Comm comm;
    std::vector<Stream*> streams;
    Batch batch;
    std::vector<CapturedPiece> captured{};
  };

  static CallGroup& current();
  ncclResult_t runJobs();
  void connectAndLaunch();
  static void capture(Launch& launch);
  static void launchAll(std::vector<Launch>& launches);

  int depth_ = 0;
  ncclResult_t firstError_ = ncclSuccess;
  std::vector<Job> jobs_;
  std::vector<Launch> launches_;
};

}  // namespace pgsim::nccl
