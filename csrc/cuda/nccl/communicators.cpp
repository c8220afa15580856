// Making, querying and ending communicators.
#include <cstring>

#include "core/base/counts.h"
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

// The variable wins, but only with 0 or 1. A child inherits only if it is given no configuration
// (parseCommConfig and envConfigOverride, in NCCL's init.cc).
bool switchOf(const char* variable, const ncclConfig_t* config, int ncclConfig_t::* field,
              std::optional<bool> inherited, bool otherwise) {
  if (const auto forced = countFromEnvironment(variable); forced && *forced <= 1) {
    return *forced == 1;
  }
  if (config == nullptr) {
    return inherited.value_or(otherwise);
  }
  return config->*field == NCCL_CONFIG_UNDEF_INT ? otherwise : config->*field != 0;
}

void finishJoining(ncclComm& comm) {
  if (Batch first; countFromEnvironment("NCCL_RUNTIME_CONNECT") == 0) {
    comm.core->require(connectionOfCollectives(), first);
    comm.core->connect(first);
  }
  comm.joined = true;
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
    const auto comm = std::make_shared<ncclComm>(*cuda::visibleDevices()[ordinal], config);
    *handle = adopt(comm);
    group.add({{comm}, comm->blocking, [=] {
                 comm->core->join(groupIdOf(id), size, rank);
                 finishJoining(*comm);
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
  const auto child = takesPart
                         ? std::make_shared<ncclComm>(parent->core->device(), config, parent.get())
                         : nullptr;
  group.add({{parent}, parent->blocking, [=] {
               if (!takesPart) {
                 derive(nullptr);
                 return;
               }
               // They then share one stream (ncclCommInitChildComm, in NCCL's init.cc).
               if (parent->sharesWithChildren && !parent->revoked) {
                 child->core->shareOrderWith(*parent->core);
               }
               derive(child->core.get());
               finishJoining(*child);
               std::atomic_ref<ncclComm_t>(*handle).store(adopt(child));
             }});
}

// From 2.31.2 commDestroySync begins with a barrier among the host's ranks, which has no limit
// (pytorch/pytorch#194775, and the symbols of 2.32.3).
void drain(Communicator& core) {
  core.lastBatch().latch->wait();
  if (NCCL_VERSION_CODE >= 23102 && !core.dropsBatches()) {
    core.bootstrap().meetLocalPeers();
  }
  core.close();
}

}  // namespace

ncclComm::ncclComm(Device& device, const ncclConfig_t* config, const ncclComm* parent)
    : core(std::make_shared<Communicator>(device, rulesOfJob())),
      blocking(switchOf("NCCL_COMM_BLOCKING", config, &ncclConfig_t::blocking,
                        parent ? std::optional(parent->blocking) : std::nullopt, true)),
      sharesWithChildren(
          switchOf("NCCL_COMM_SPLIT_SHARE_RESOURCES", config, &ncclConfig_t::splitShare,
                   parent ? std::optional(parent->sharesWithChildren) : std::nullopt, false)) {}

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
    // It frees the parent's kernels before it looks at its state, and then lowers the flag again
    // (ncclCommShrink, in NCCL's init.cc).
    const bool aborts = (flags & NCCL_SHRINK_ABORT) != 0;
    if (aborts) {
      find(handle)->core->dropBatches();
    }
    const Comm parent = findReady(handle);
    if (aborts) {
      parent->core->resume();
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
    group.add({{comm}, comm->blocking, [comm] {
                 comm->awaitGraphs();
                 drain(*comm->core);
               }});
  });
}

ncclResult_t ncclCommRevoke(ncclComm_t handle, int flags) {
  if (handle == nullptr) {
    return ncclSuccess;
  }
  return CallGroup::call([&](CallGroup& group) {
    require(flags == NCCL_REVOKE_DEFAULT, CommError::InvalidArgument,
            "ncclCommRevoke takes no flags");
    const Comm comm = find(handle);
    require(!comm->finalized.exchange(true), CommError::InvalidArgument,
            "the communicator has already been finalized or revoked");
    comm->revoked = true;
    comm->core->dropBatches();
    group.add({{comm}, comm->blocking, [comm] { drain(*comm->core); }});
  });
}

// Destroy and abort both end in commFree, in NCCL's init.cc. It joins the proxy thread, which lives
// until the host's other ranks have let go of its memory. Then it calls cudaFreeHost, which waits
// for all of the device's work (NVIDIA/nccl#1013).
ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  if (handle == nullptr) {
    return ncclSuccess;
  }
  return CallGroup::call([&](CallGroup& group) {
    const Comm comm = findReady(handle);
    group.add({{comm}, /*blocking=*/true, [comm] {
                 Communicator& core = *comm->core;
                 comm->awaitGraphs();
                 if (!comm->finalized) {
                   drain(core);
                 }
                 if (core.bootstrap().hasConnections()) {
                   core.bootstrap().awaitLocalPeers(/*endsOnAbort=*/true);
                 }
                 core.device().synchronize();
                 retire(comm.get());
               }});
  });
}

// Aborts in one group all raise their flags before any waits. But a group belongs to one thread
// (ncclGroupDepth, in NCCL's group.cc), and torch aborts each process group on a thread of its own.
ncclResult_t ncclCommAbort(ncclComm_t handle) {
  if (handle == nullptr) {
    return ncclSuccess;
  }
  return CallGroup::call([&](CallGroup& group) {
    const Comm comm = find(handle);
    comm->core->abort();
    group.add({{}, /*blocking=*/true, [comm] {
                 comm->awaitGraphs();
                 // An aborted proxy drops its peers only with cuMem host memory (ncclProxyService).
                 if (countFromEnvironment("NCCL_CUMEM_HOST_ENABLE") == 0 && comm->joined &&
                     comm->core->bootstrap().hasConnections()) {
                   comm->core->bootstrap().awaitLocalPeers(/*endsOnAbort=*/false);
                 }
                 comm->core->device().synchronize();
               }});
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
