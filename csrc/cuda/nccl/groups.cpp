// Grouped calls. Every call is part of a group, if only of one, and acts when the group ends.
#include <algorithm>
#include <future>
#include <thread>
#include <utility>

#include "core/faults/injector.h"
#include "cuda/nccl/common.h"

namespace pgsim::nccl {
namespace {

ncclResult_t runJob(const CallGroup::Job& job) {
  ncclResult_t result = ncclSuccess;
  try {
    job.run();
  } catch (const CommFailure& failure) {
    result = report(failure);
    for (const Comm& comm : job.comms) {
      // Only then is it kept as the communicator's state (groupCleanup, in NCCL's group.cc).
      comm->blocking ? comm->core->record(failure) : comm->core->fail(failure);
    }
  }
  for (const Comm& comm : job.comms) {
    --comm->unfinishedJobs;
  }
  return result;
}

void requireMatchedSelfTransfers(const Batch& batch, int rank) {
  int balance = 0;
  for (const Transfer& transfer : batch.transfers) {
    if (transfer.peer == rank) {
      balance += transfer.direction == Transfer::Direction::Send ? 1 : -1;
    }
  }
  require(balance <= 0, CommError::InvalidUsage, "Trying to send to self without a matching recv");
  require(balance >= 0, CommError::InvalidUsage, "Trying to recv to self without a matching send");
}

}  // namespace

CallGroup& CallGroup::current() {
  // A plain pointer, because torch's static destructors call in after thread-local objects are
  // gone.
  thread_local CallGroup* group = nullptr;
  if (group == nullptr) {
    group = new CallGroup;
  }
  return *group;
}

void CallGroup::start() { ++current().depth_; }

ncclResult_t CallGroup::call(const std::function<void(CallGroup&)>& body) {
  start();
  CallGroup& group = current();
  const ncclResult_t result = guarded([&] { body(group); });
  if (group.firstError_ == ncclSuccess) {
    group.firstError_ = result;
  }
  const ncclResult_t ended = end();
  return result == ncclSuccess ? ended : result;
}

ncclResult_t CallGroup::end() {
  if (current().depth_ == 0) {
    return report({CommError::InvalidUsage, "ncclGroupEnd: not in a group call."});
  }
  if (--current().depth_ > 0) {
    return ncclSuccess;
  }
  CallGroup group = std::exchange(current(), {});
  if (group.firstError_ != ncclSuccess) {
    return group.firstError_;
  }
  const ncclResult_t launched = guarded([&] { group.connectAndLaunch(); });
  return launched == ncclSuccess ? group.runJobs() : launched;
}

void CallGroup::add(std::string_view name, const Comm& comm, cudaStream_t handle, Batch call) {
  Device& device = comm->core->device();
  Stream* stream = &cuda::resolve(handle, device).stream;
  const auto capture = Capture::of(*stream);
  if (!capture) {
    Injector::instance().reachLibraryCall(name, *comm->core, call);
    device.orderWithDefaultStream(*stream);
  }
  auto launch = std::ranges::find(launches_, comm, &Launch::comm);
  if (launch == launches_.end()) {
    launch = launches_.insert(launch, {comm, {}, {}});
  }
  if (std::ranges::count(launch->streams, stream) == 0) {
    launch->streams.push_back(stream);
  }
  // ncclPlannerSetCapturingGraph, in NCCL's enqueue.cc.
  require(Capture::of(*launch->streams.front()) == capture, CommError::InvalidUsage,
          "Streams given to a communicator within a NCCL group must either be all uncaptured or "
          "all captured by the same graph.");
  if (capture) {
    launch->captured.emplace_back(name, call);
  }
  launch->batch.append(std::move(call));
}

// Connecting blocks the host, and comes before any launch (groupLaunch, in NCCL's group.cc).
void CallGroup::connectAndLaunch() {
  std::vector<Comm> connecting;
  for (const Launch& launch : launches_) {
    requireMatchedSelfTransfers(launch.batch, launch.comm->core->rank());
    if (!launch.batch.connections.empty()) {
      connecting.push_back(launch.comm);
    }
  }
  if (connecting.empty()) {
    return launchAll(launches_);
  }
  const bool blocking = connecting.front()->blocking;
  add({std::move(connecting), blocking, [launches = std::move(launches_)]() mutable {
         // Side by side, because one thread may drive several ranks of the same communicator.
         std::vector<std::future<void>> connections;
         for (Launch& launch : launches) {
           if (!launch.batch.connections.empty()) {
             const auto policy = launches.size() == 1 ? std::launch::deferred : std::launch::async;
             connections.push_back(
                 std::async(policy, [&launch] { launch.comm->core->connect(launch.batch); }));
           }
         }
         std::ranges::for_each(connections, &std::future<void>::get);
         launchAll(launches);
       }});
}

void CallGroup::capture(Launch& launch) {
  Stream& first = *launch.streams.front();
  const auto capture = Capture::of(first);
  require(capture && !capture->isInvalid, CommError::Device,
          "Cuda failure 'operation failed due to a previous error during capture'");
  for (Stream* stream : launch.streams) {
    capture->wait(first, capture->placeOf(*stream));
  }
  capture->add(first, replayOf(launch.comm, std::move(launch.captured)));
  for (Stream* stream : launch.streams) {
    capture->wait(*stream, capture->placeOf(first));
  }
}

// A communicator's calls become one batch, which all the streams that they named wait for.
void CallGroup::launchAll(std::vector<Launch>& launches) {
  std::erase_if(launches, [](Launch& launch) {
    const bool isCaptured = !launch.captured.empty();
    if (isCaptured) {
      capture(launch);
    }
    return isCaptured;
  });
  for (Launch& launch : launches) {
    Stream& first = *launch.streams.front();
    const auto others = std::span(launch.streams).subspan(1);
    for (Stream* other : others) {
      first.waitFor(other->mark());
    }
    launch.comm->core->launch(first, std::move(launch.batch));
    for (Stream* other : others) {
      other->waitFor(launch.comm->core->lastBatch());
    }
  }
  for (const Launch& launch : launches) {
    if (cuda::launchesBlock()) {
      launch.streams.front()->synchronize();
    }
  }
}

// Jobs run side by side, because one thread may join several ranks of the same communicator.
ncclResult_t CallGroup::runJobs() {
  for (const Job& job : jobs_) {
    for (const Comm& comm : job.comms) {
      ++comm->unfinishedJobs;
    }
  }
  ncclResult_t result = ncclSuccess;
  std::vector<std::future<ncclResult_t>> awaited;
  for (const Job& job : jobs_) {
    if (job.blocking) {
      const auto policy = jobs_.size() == 1 ? std::launch::deferred : std::launch::async;
      awaited.push_back(std::async(policy, runJob, job));
    } else {
      std::thread(runJob, job).detach();
      result = ncclInProgress;
    }
  }
  for (auto& future : awaited) {
    if (const ncclResult_t outcome = future.get(); outcome != ncclSuccess) {
      result = outcome;
    }
  }
  return result;
}

}  // namespace pgsim::nccl

extern "C" {

ncclResult_t ncclGroupStart() {
  pgsim::nccl::CallGroup::start();
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() { return pgsim::nccl::CallGroup::end(); }

// Ends the group, so that the calls after the refusal are not swallowed by it.
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t*) {
  using namespace pgsim;
  const ncclResult_t refused = nccl::CallGroup::call([](nccl::CallGroup&) {
    cuda::refuse("ncclGroupSimulateEnd");
    throw CommFailure(CommError::InvalidUsage, cuda::refusalText());
  });
  ncclGroupEnd();
  return refused;
}
}
