// Collectives, sends and receives.
#include <algorithm>
#include <cstring>

#include "cuda/nccl/common.h"

using namespace pgsim;
using namespace pgsim::nccl;

namespace {

// The core lists its types and reductions in NCCL's order.
static_assert(static_cast<int>(DataType::Float8E5M2) == ncclFloat8e5m2);
static_assert(static_cast<int>(ReduceOp::Average) == ncclAvg);

DataType dataTypeOf(ncclDataType_t type) {
  if (type < 0 || type > ncclFloat8e5m2) {
    throw CommFailure(CommError::InvalidArgument, "invalid type " + std::to_string(type));
  }
  return static_cast<DataType>(type);
}

Reduction reductionOf(const ncclComm& comm, ncclRedOp_t op, ncclDataType_t type) {
  if (op >= 0 && op <= ncclAvg) {
    return {static_cast<ReduceOp>(op)};
  }
  const auto found = comm.scaledSums.find(op);
  require(found != comm.scaledSums.end(), CommError::InvalidArgument,
          "reduction operation " + std::to_string(op) + " unknown to this communicator");
  require(found->second.type == type, CommError::InvalidArgument,
          "the data type differs from that of the user-created reduction");
  return found->second.reduction;
}

// `describe` checks the call's own arguments and adds its work to a batch. `name` is the
// call's torch.distributed name.
template <class Describe>
ncclResult_t enqueue(std::string_view name, ncclComm_t handle, int rootOrPeer, cudaStream_t stream,
                     Describe describe) {
  return CallGroup::call([&](CallGroup& group) {
    const Comm comm = findReady(handle);
    Communicator& core = *comm->core;
    if (comm->revoked) {
      throw CommFailure(CommError::InvalidUsage, "communicator was revoked");
    }
    if (const cudaError_t error = cuda::stickyError(core.device()); error != cudaSuccess) {
      throw CommFailure(CommError::Device,
                        "Cuda failure '" + std::string(cudaGetErrorString(error)) + "'");
    }
    if (rootOrPeer < 0 || rootOrPeer >= core.size()) {
      throw CommFailure(CommError::InvalidArgument, "invalid root " + std::to_string(rootOrPeer) +
                                                        " (root should be in the 0.." +
                                                        std::to_string(core.size()) + " range)");
    }
    Batch call;
    describe(*comm, call);
    if (std::ranges::any_of(call.collectives, &Collective::count)) {
      core.require(connectionOfCollectives(), call);
    }
    for (const Transfer& transfer : call.transfers) {
      core.require(connectionOf(transfer), call);
    }
    group.add(name, comm, stream, std::move(call));
  });
}

ncclResult_t collective(std::string_view name, CollectiveKind kind, const void* input, void* output,
                        size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t handle, cudaStream_t stream) {
  return enqueue(name, handle, root, stream, [&](const ncclComm& comm, Batch& call) {
    call.collectives.push_back(
        {kind, input, output, count, dataTypeOf(type), reductionOf(comm, op, type), root});
  });
}

// All-to-all, gather and scatter are sends and receives (taskAppend, in NCCL's enqueue.cc). With
// no `receiver` every rank receives, and with no `sender` every rank sends.
ncclResult_t exchange(std::string_view name, const void* input, void* output, size_t count,
                      ncclDataType_t type, std::optional<int> sender, std::optional<int> receiver,
                      ncclComm_t handle, cudaStream_t stream) {
  const int root = sender.value_or(receiver.value_or(0));
  return enqueue(name, handle, root, stream, [&](const ncclComm& comm, Batch& call) {
    const int rank = comm.core->rank();
    const auto add = [&](Transfer::Direction direction, int peer, const void* buffer,
                         size_t share) {
      auto* data = static_cast<std::byte*>(const_cast<void*>(buffer));
      call.transfers.push_back({direction, peer, data + share * count * widthOf(dataTypeOf(type)),
                                count, dataTypeOf(type)});
    };
    for (int peer = 0; count != 0 && peer < comm.core->size(); ++peer) {
      if (sender.value_or(rank) == rank && receiver.value_or(peer) == peer) {
        add(Transfer::Direction::Send, peer, input, receiver ? 0 : peer);
      }
      if (receiver.value_or(rank) == rank && sender.value_or(peer) == peer) {
        add(Transfer::Direction::Receive, peer, output, sender ? 0 : peer);
      }
    }
  });
}

}  // namespace

extern "C" {

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return collective("all_reduce", CollectiveKind::AllReduce, input, output, count, type, op, 0,
                    comm, stream);
}

ncclResult_t ncclReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return collective("reduce", CollectiveKind::Reduce, input, output, count, type, op, root, comm,
                    stream);
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return collective("reduce_scatter_tensor", CollectiveKind::ReduceScatter, input, output, count,
                    type, op, 0, comm, stream);
}

ncclResult_t ncclBroadcast(const void* input, void* output, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  return collective("broadcast", CollectiveKind::Broadcast, input, output, count, type, ncclSum,
                    root, comm, stream);
}

ncclResult_t ncclBcast(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return collective("all_gather_into_tensor", CollectiveKind::AllGather, input, output, count, type,
                    ncclSum, 0, comm, stream);
}

ncclResult_t ncclAlltoAll(const void* input, void* output, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream) {
  return exchange("all_to_all_single", input, output, count, type, {}, {}, comm, stream);
}

ncclResult_t ncclGather(const void* input, void* output, size_t count, ncclDataType_t type,
                        int root, ncclComm_t comm, cudaStream_t stream) {
  return exchange("gather_into_tensor", input, output, count, type, {}, root, comm, stream);
}

ncclResult_t ncclScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                         int root, ncclComm_t comm, cudaStream_t stream) {
  return exchange("scatter", input, output, count, type, root, {}, comm, stream);
}

ncclResult_t ncclSend(const void* data, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return enqueue("send", comm, peer, stream, [&](const ncclComm&, Batch& call) {
    call.transfers.push_back(
        {Transfer::Direction::Send, peer, const_cast<void*>(data), count, dataTypeOf(type)});
  });
}

ncclResult_t ncclRecv(void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return enqueue("recv", comm, peer, stream, [&](const ncclComm&, Batch& call) {
    call.transfers.push_back({Transfer::Direction::Receive, peer, data, count, dataTypeOf(type)});
  });
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* factor, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t handle) {
  return guarded([&] {
    const Comm comm = findReady(handle);
    Reduction reduction{ReduceOp::ScaledSum};
    if (residence == ncclScalarDevice) {
      reduction.deviceFactor = factor;
    } else {
      std::memcpy(reduction.hostFactor.data(), factor, widthOf(dataTypeOf(type)));
    }
    *op = static_cast<ncclRedOp_t>(comm->nextScaledSum++);
    comm->scaledSums[*op] = {reduction, type};
  });
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t handle) {
  return guarded([&] {
    require(find(handle)->scaledSums.erase(op) != 0, CommError::InvalidArgument,
            "ncclRedOpDestroy : operator unknown to this communicator.");
  });
}
}
