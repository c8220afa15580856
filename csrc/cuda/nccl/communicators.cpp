// Making, querying and ending communicators.
#include <cstring>

#include "core/faults/injector.h"
#include "cuda/nccl/common.h"

using namespace pgsim;
using namespace pgsim::nccl;

namespace {

GroupId groupIdOf(const ncclUniqueId& id) {
  GroupId group;
  std::memcpy(&group, id.internal, sizeof group);
  return group;
}

bool isBlocking(const ncclConfig_t* config, bool otherwise) {
  if (const char* forced = std::getenv("NCCL_COMM_BLOCKING")) {
    return std::strcmp(forced, "0") != 0;
  }
  return config == nullptr || config->blocking == NCCL_CONFIG_UNDEF_INT ? otherwise
                                                                        : config->blocking != 0;
}

void enterContextOrThrow(int ordinal) {
  if (const cudaError_t error = cuda::enterContext(ordinal); error != cudaSuccess) {
    throw CommFailure(CommError::Device,
                      "Cuda failure '" + std::string(cudaGetErrorString(error)) + "'");
  }
}

ncclResult_t initRank(ncclComm_t* handle, int size, const ncclUniqueId& id, int rank, int ordinal,
                      const ncclConfig_t* config) {
  return CallGroup::call([&](CallGroup& group) {
    enterContextOrThrow(ordinal);
    Injector::instance().reachCommInit();
    const auto comm =
        std::make_shared<ncclComm>(*cuda::visibleDevices()[ordinal], isBlocking(config, true));
    *handle = adopt(comm);
    group.add({{comm}, comm->blocking, [=] {
                 comm->core->join(groupIdOf(id), size, rank);
                 comm->joined = true;
               }});
  });
}

// The new handle stays null until the child has joined.
void addDerivation(CallGroup& group, const Comm& parent, ncclComm_t* handle, bool takesPart,
                   const ncclConfig_t* config, std::function<void(Communicator*)> derive) {
  *handle = nullptr;
  if (takesPart) {
    Injector::instance().reachCommInit();
  }
  const bool childBlocks = isBlocking(config, parent->blocking);
  group.add({{parent}, parent->blocking, [=] {
               if (!takesPart) {
                 derive(nullptr);
                 return;
               }
               const auto child = std::make_shared<ncclComm>(parent->core->device(), childBlocks);
               derive(child->core.get());
               child->joined = true;
               std::atomic_ref<ncclComm_t>(*handle).store(adopt(child));
             }});
}

void addDrain(CallGroup& group, const Comm& comm, bool blocking) {
  group.add({{comm}, blocking, [comm] {
               comm->core->lastBatch()->wait();
               comm->core->close();
             }});
}

}  // namespace

extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return guarded([&] {
    const GroupId group = SharedFile::offer();
    *id = {};
    std::memcpy(id->internal, &group, sizeof group);
  });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return initRank(handle, size, id, rank, cuda::currentOrdinal(), config);
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int size, ncclUniqueId id, int rank) {
  return ncclCommInitRankConfig(handle, size, id, rank, nullptr);
}

// The other ids only spread the load of a real bootstrap.
ncclResult_t ncclCommInitRankScalable(ncclComm_t* handle, int size, int rank, int idCount,
                                      ncclUniqueId* ids, ncclConfig_t* config) {
  for (int i = 1; i < idCount; ++i) {
    SharedFile::withdraw(groupIdOf(ids[i]));
  }
  return ncclCommInitRankConfig(handle, size, ids[0], rank, config);
}

ncclResult_t ncclCommInitAll(ncclComm_t* handles, int count, const int* ordinals) {
  ncclUniqueId id;
  if (const ncclResult_t result = ncclGetUniqueId(&id); result != ncclSuccess) {
    return result;
  }
  CallGroup::start();
  for (int rank = 0; rank < count; ++rank) {
    initRank(&handles[rank], count, id, rank, ordinals ? ordinals[rank] : rank, nullptr);
  }
  return CallGroup::end();
}

ncclResult_t ncclCommSplit(ncclComm_t handle, int color, int key, ncclComm_t* child,
                           ncclConfig_t* config) {
  return CallGroup::call([&](CallGroup& group) {
    const Comm parent = findReady(handle);
    addDerivation(group, parent, child, color != NCCL_SPLIT_NOCOLOR, config,
                  [=](Communicator* member) { parent->core->split(color, key, member); });
  });
}

ncclResult_t ncclCommShrink(ncclComm_t handle, int* excluded, int excludedCount, ncclComm_t* child,
                            ncclConfig_t* config, int flags) {
  return CallGroup::call([&](CallGroup& group) {
    require(excluded != nullptr && excludedCount > 0, CommError::InvalidArgument,
            "ncclCommShrink : no rank to exclude");
    const Comm parent = findReady(handle);
    if ((flags & NCCL_SHRINK_ABORT) != 0) {
      parent->core->dropBatches();
    }
    addDerivation(group, parent, child, true, config,
                  [parent, ranks = std::vector(excluded, excluded + excludedCount)](
                      Communicator* member) { parent->core->shrink(ranks, *member); });
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t handle) {
  if (handle == nullptr) {
    return ncclSuccess;
  }
  return CallGroup::call([&](CallGroup& group) {
    const Comm comm = findReady(handle);
    require(!comm->finalized.exchange(true), CommError::InvalidArgument,
            "the communicator has already been finalized");
    addDrain(group, comm, comm->blocking);
  });
}

ncclResult_t ncclCommRevoke(ncclComm_t handle, int) {
  return CallGroup::call([&](CallGroup& group) {
    const Comm comm = find(handle);
    require(!comm->finalized.exchange(true), CommError::InvalidArgument,
            "the communicator has already been finalized or revoked");
    comm->revoked = true;
    comm->core->dropBatches();
    addDrain(group, comm, comm->blocking);
  });
}

// NCCL's proxy thread serves the host's other ranks, and is joined only when they have let go.
ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  if (handle == nullptr) {
    return ncclSuccess;
  }
  return CallGroup::call([&](CallGroup& group) {
    const Comm comm = findReady(handle);
    addDrain(group, comm, /*blocking=*/true);
    group.add({{}, /*blocking=*/true, [comm] {
                 comm->core->awaitLocalPeers();
                 retire(comm.get());
               }});
  });
}

// Freeing its buffers waits for the device, and so for other communicators' stuck work. Aborting
// all in one group avoids that, but torch opens that group on one thread and aborts on another.
ncclResult_t ncclCommAbort(ncclComm_t handle) {
  if (handle == nullptr) {
    return ncclSuccess;
  }
  return CallGroup::call([&](CallGroup& group) {
    const Comm comm = find(handle);
    comm->core->abort();
    const auto awaited =
        CallGroup::isOpenElsewhere() ? std::vector{comm} : allOn(comm->core->device());
    for (const Comm& other : awaited) {
      group.add({{}, /*blocking=*/true, [last = other->core->lastBatch()] { last->wait(); }});
    }
    retire(handle);
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* state) {
  return guarded([&] {
    const Comm comm = find(handle);
    // Read first: a job records its failure before it counts as finished.
    const bool inProgress = comm->unfinishedJobs != 0;
    const auto failure = comm->core->failure();
    *state = failure ? report(*failure) : inProgress ? ncclInProgress : ncclSuccess;
  });
}

ncclResult_t ncclCommCount(const ncclComm_t handle, int* size) {
  return guarded([&] { *size = findReady(handle)->core->size(); });
}

ncclResult_t ncclCommUserRank(const ncclComm_t handle, int* rank) {
  return guarded([&] { *rank = findReady(handle)->core->rank(); });
}

ncclResult_t ncclCommCuDevice(const ncclComm_t handle, int* ordinal) {
  return guarded([&] { *ordinal = cuda::ordinalOf(findReady(handle)->core->device()); });
}

// Registering a buffer only makes a real transport faster.
ncclResult_t ncclCommRegister(const ncclComm_t handle, void* buffer, size_t, void** registration) {
  return guarded([&] {
    find(handle);
    *registration = buffer;
  });
}

ncclResult_t ncclCommDeregister(const ncclComm_t handle, void*) {
  return guarded([&] { find(handle); });
}

ncclResult_t ncclMemAlloc(void** pointer, size_t bytes) {
  return cudaMalloc(pointer, bytes) == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

ncclResult_t ncclMemFree(void* pointer) {
  return cudaFree(pointer) == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}
}
