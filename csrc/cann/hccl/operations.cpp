// Collectives, sends, receives and groups of them.
#include <algorithm>
#include <utility>

#include "cann/hccl/common.h"
#include "core/faults/injector.h"

using namespace pgsim;
using namespace pgsim::cann;
using namespace pgsim::hccl;

namespace {

using Kind = CollectiveKind;
using Direction = Transfer::Direction;

DataType dataTypeOf(HcclDataType type) {
  // In HCCL's order.
  constexpr DataType kTypes[] = {
      DataType::Int8,    DataType::Int16,  DataType::Int32,   DataType::Float16,
      DataType::Float32, DataType::Int64,  DataType::Uint64,  DataType::Uint8,
      DataType::Uint16,  DataType::Uint32, DataType::Float64, DataType::BFloat16,
  };
  if (static_cast<size_t>(type) >= std::size(kTypes)) {
    throw CommFailure(CommError::InvalidArgument, "unsupported data type " + std::to_string(type));
  }
  return kTypes[type];
}

Reduction reductionOf(HcclReduceOp op, HcclDataType type) {
  static_assert(static_cast<int>(ReduceOp::Min) == HCCL_REDUCE_MIN);
  if (op > HCCL_REDUCE_MIN) {
    throw CommFailure(CommError::InvalidArgument, "unsupported reduction " + std::to_string(op));
  }
  // HcclCommunicator::CheckReduceDataType, in hcomm.
  if (op == HCCL_REDUCE_PROD && (type == HCCL_DATA_TYPE_INT16 || type == HCCL_DATA_TYPE_BFP16)) {
    throw Refusal{HCCL_E_NOT_SUPPORT, "EI0003",
                  "In [CheckReduceDataType], parameter [dataType] is invalid. Reason: a product "
                  "takes neither int16 nor bfloat16."};
  }
  return {static_cast<ReduceOp>(op)};
}

// HcclAlltoAll and HcomCheckAlltoAllVExternalMem, in hcomm.
void requireApart(const void* input, const void* output) {
  if (input == output && input != nullptr) {
    throw CommFailure(CommError::InvalidArgument, "sendBuf and recvBuf cannot be same");
  }
}

// Links are made for each new tag: one for each kind of collective, and one for each peer and
// direction (HcclCommunicator::ExecOp). Their ends then compare the call's arguments
// (RankConsistentcyChecker::CompareCmdInfo). The uneven forms have none that all ranks share.
void requireLinks(const Communicator& core, std::optional<Kind> unevenForm, Batch& call) {
  using With = Connection::With;
  constexpr int kFirstUnevenTag = Connection::kMaxKinds / 2;
  if (unevenForm) {
    const int tag = kFirstUnevenTag + static_cast<int>(*unevenForm);
    return core.require({With::Everyone, tag, 0, {0, 0, 0, static_cast<uint8_t>(tag), 0, 0}}, call);
  }
  for (const Collective& collective : call.collectives) {
    if (collective.count != 0) {
      core.require({With::Everyone, static_cast<int>(collective.kind), 0, signatureOf(collective)},
                   call);
    }
  }
  for (const Transfer& transfer : call.transfers) {
    if (transfer.count != 0) {
      core.require({transfer.direction == Direction::Send ? With::Receiver : With::Sender,
                    transfer.peer,
                    0,
                    {0, transfer.count, 0, 0, static_cast<uint8_t>(transfer.type), 0}},
                   call);
    }
  }
}

uint64_t entry(const void* counts, int rank) { return static_cast<const uint64_t*>(counts)[rank]; }

void* elementAt(const void* buffer, uint64_t index, HcclDataType type) {
  return static_cast<std::byte*>(const_cast<void*>(buffer)) + index * widthOf(dataTypeOf(type));
}

// The calls since HcclGroupStart, one batch for each communicator.
struct OpenGroup {
  struct Launch {
    std::shared_ptr<Communicator> core;
    Stream* stream;
    Batch batch;
  };

  int depth = 0;
  std::vector<Launch> launches;

  // Throws CommFailure.
  void flush() {
    for (Launch& launch : std::exchange(launches, {})) {
      if (!launch.batch.connections.empty()) {
        launch.core->connect(launch.batch);
      }
      launch.core->launch(*launch.stream, std::move(launch.batch));
    }
  }
};
thread_local OpenGroup openGroup;

void requireRank(int rank, const Communicator& core) {
  if (rank < 0 || rank >= core.size()) {
    throw CommFailure(CommError::InvalidArgument, "there is no rank " + std::to_string(rank));
  }
}

// `describe` gets the number of ranks and returns the call's work. `name` is the call's
// torch.distributed name.
template <class Describe>
HcclResult enqueue(std::string_view name, HcclComm handle, aclrtStream stream, Describe describe,
                   std::optional<Kind> unevenForm = {}) {
  return guarded([&] {
    const auto core = commOf(handle).core();
    Batch call = describe(core->size());
    for (const Collective& collective : call.collectives) {
      requireRank(collective.root, *core);
    }
    for (const Transfer& transfer : call.transfers) {
      requireRank(transfer.peer, *core);
    }
    if (core->device().health().failed()) {
      return HCCL_SUCCESS;  // The next wait reports the failure, as it does for any dropped task.
    }
    if (commOf(handle).isSuspended()) {
      withMessage(0,
                  "a stop of the device suspended this communicator; resume or rebuild it first");
      return HCCL_E_SUSPENDING;
    }
    if (commOf(handle).connectsAtFirstUse) {
      requireLinks(*core, unevenForm, call);
    }

    auto launch = std::ranges::find(openGroup.launches, core, &OpenGroup::Launch::core);
    if (launch == openGroup.launches.end()) {
      launch = openGroup.launches.insert(launch, {core, &resolve(stream).stream, {}});
    }
    Injector::instance().reachLibraryCall(name, *core, call);
    launch->batch.append(std::move(call));
    if (openGroup.depth == 0) {
      openGroup.flush();
    }
    return HCCL_SUCCESS;
  });
}

HcclResult collective(std::string_view name, Kind kind, const void* input, const void* output,
                      uint64_t count, HcclDataType type, HcclReduceOp op, uint32_t root,
                      HcclComm handle, aclrtStream stream) {
  return enqueue(name, handle, stream, [&](int) {
    if (kind == Kind::AllToAll && count != 0) {
      requireApart(input, output);
    }
    return Batch{{{kind, input, const_cast<void*>(output), count, dataTypeOf(type),
                   reductionOf(op, type), static_cast<int>(root)}},
                 {},
                 {}};
  });
}

}  // namespace

extern "C" {

HcclResult HcclGroupStart() {
  ++openGroup.depth;
  return HCCL_SUCCESS;
}

HcclResult HcclGroupEnd() {
  if (openGroup.depth == 0) {
    return report({CommError::InvalidUsage, "HcclGroupEnd: not in a group call"});
  }
  return guarded([] {
    if (--openGroup.depth == 0) {
      openGroup.flush();
    }
    return HCCL_SUCCESS;
  });
}

HcclResult HcclAllReduce(void* input, void* output, uint64_t count, HcclDataType type,
                         HcclReduceOp op, HcclComm comm, aclrtStream stream) {
  return collective("all_reduce", Kind::AllReduce, input, output, count, type, op, 0, comm, stream);
}

HcclResult HcclReduce(void* input, void* output, uint64_t count, HcclDataType type, HcclReduceOp op,
                      uint32_t root, HcclComm comm, aclrtStream stream) {
  return collective("reduce", Kind::Reduce, input, output, count, type, op, root, comm, stream);
}

HcclResult HcclReduceScatter(void* input, void* output, uint64_t count, HcclDataType type,
                             HcclReduceOp op, HcclComm comm, aclrtStream stream) {
  return collective("reduce_scatter_tensor", Kind::ReduceScatter, input, output, count, type, op, 0,
                    comm, stream);
}

HcclResult HcclBroadcast(void* buffer, uint64_t count, HcclDataType type, uint32_t root,
                         HcclComm comm, aclrtStream stream) {
  return collective("broadcast", Kind::Broadcast, buffer, buffer, count, type, HCCL_REDUCE_SUM,
                    root, comm, stream);
}

HcclResult HcclScatter(void* input, void* output, uint64_t count, HcclDataType type, uint32_t root,
                       HcclComm comm, aclrtStream stream) {
  return collective("scatter", Kind::Scatter, input, output, count, type, HCCL_REDUCE_SUM, root,
                    comm, stream);
}

HcclResult HcclAllGather(void* input, void* output, uint64_t count, HcclDataType type,
                         HcclComm comm, aclrtStream stream) {
  return collective("all_gather_into_tensor", Kind::AllGather, input, output, count, type,
                    HCCL_REDUCE_SUM, 0, comm, stream);
}

HcclResult HcclAlltoAll(const void* input, uint64_t count, HcclDataType type, const void* output,
                        uint64_t outputCount, HcclDataType outputType, HcclComm comm,
                        aclrtStream stream) {
  if (count != outputCount || type != outputType) {
    return report({CommError::InvalidArgument, "HcclAlltoAll: the input and the output differ"});
  }
  return collective("all_to_all_single", Kind::AllToAll, input, output, count, type,
                    HCCL_REDUCE_SUM, 0, comm, stream);
}

// The uneven forms are one rooted collective for each rank.
HcclResult HcclAllGatherV(void* input, uint64_t, void* output, const void* counts,
                          const void* offsets, HcclDataType type, HcclComm comm,
                          aclrtStream stream) {
  return enqueue(
      "all_gather_into_tensor", comm, stream,
      [&](int size) {
        Batch batch;
        for (int root = 0; root < size; ++root) {
          batch.collectives.push_back({Kind::Broadcast,
                                       input,
                                       elementAt(output, entry(offsets, root), type),
                                       entry(counts, root),
                                       dataTypeOf(type),
                                       {},
                                       root});
        }
        return batch;
      },
      Kind::AllGather);
}

HcclResult HcclReduceScatterV(void* input, const void* counts, const void* offsets, void* output,
                              uint64_t, HcclDataType type, HcclReduceOp op, HcclComm comm,
                              aclrtStream stream) {
  return enqueue(
      "reduce_scatter_tensor", comm, stream,
      [&](int size) {
        Batch batch;
        for (int root = 0; root < size; ++root) {
          batch.collectives.push_back({Kind::Reduce, elementAt(input, entry(offsets, root), type),
                                       output, entry(counts, root), dataTypeOf(type),
                                       reductionOf(op, type), root});
        }
        return batch;
      },
      Kind::ReduceScatter);
}

HcclResult HcclAlltoAllV(const void* input, const void* inputCounts, const void* inputOffsets,
                         HcclDataType inputType, const void* output, const void* outputCounts,
                         const void* outputOffsets, HcclDataType outputType, HcclComm comm,
                         aclrtStream stream) {
  return enqueue(
      "all_to_all_single", comm, stream,
      [&](int size) {
        Batch batch;
        requireApart(input, output);
        for (int peer = 0; peer < size; ++peer) {
          batch.transfers.push_back({Direction::Send, peer,
                                     elementAt(input, entry(inputOffsets, peer), inputType),
                                     entry(inputCounts, peer), dataTypeOf(inputType)});
          batch.transfers.push_back({Direction::Receive, peer,
                                     elementAt(output, entry(outputOffsets, peer), outputType),
                                     entry(outputCounts, peer), dataTypeOf(outputType)});
        }
        return batch;
      },
      Kind::AllToAll);
}

HcclResult HcclBatchSendRecv(HcclSendRecvItem* items, uint32_t count, HcclComm comm,
                             aclrtStream stream) {
  HcclGroupStart();
  HcclResult result = HCCL_SUCCESS;
  for (uint32_t i = 0; i < count && result == HCCL_SUCCESS; ++i) {
    const HcclSendRecvItem& item = items[i];
    const bool sends = item.sendRecvType == HCCL_SEND;
    result = enqueue(sends ? "send" : "recv", comm, stream, [&](int) {
      return Batch{
          {},
          {{sends ? Direction::Send : Direction::Receive, static_cast<int>(item.remoteRank),
            item.buf, item.count, dataTypeOf(item.dataType)}},
          {}};
    });
  }
  const HcclResult ended = HcclGroupEnd();
  return result == HCCL_SUCCESS ? ended : result;
}

HcclResult HcclSend(void* data, uint64_t count, HcclDataType type, uint32_t peer, HcclComm comm,
                    aclrtStream stream) {
  HcclSendRecvItem item{HCCL_SEND, data, count, type, peer};
  return HcclBatchSendRecv(&item, 1, comm, stream);
}

HcclResult HcclRecv(void* data, uint64_t count, HcclDataType type, uint32_t peer, HcclComm comm,
                    aclrtStream stream) {
  HcclSendRecvItem item{HCCL_RECV, data, count, type, peer};
  return HcclBatchSendRecv(&item, 1, comm, stream);
}
}
