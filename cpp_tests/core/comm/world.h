#pragma once

#include <future>

#include "core/comm/communicator.h"
#include "core/device/host.h"

namespace pgsim::test {

struct WorldOptions {
  std::vector<int> hosts{};  // By rank. Default: one for all.
  Rules rules{};
};

// Ranks as threads of this process, each with a device and a joined communicator.
class World {
 public:
  explicit World(int size, WorldOptions options = {})
      : options_(std::move(options)), host_(size, 1 << 20) {
    const GroupId id = SharedFile::offer();
    for (int rank = 0; rank < size; ++rank) {
      comms_.push_back(newCommunicator(rank));
    }
    onEveryRank([&](int rank) { comms_[rank]->join(id, size, rank); });
  }

  ~World() {
    for (const auto& comm : comms_) {
      comm->abort();
    }
    synchronize();
  }

  int size() const { return host_.deviceCount(); }
  Job& job() { return job_; }
  Communicator& comm(int rank) { return *comms_[rank]; }
  Stream& stream(int rank) { return host_.device(rank).defaultStream(); }
  std::shared_ptr<Communicator> newCommunicator(int rank) {
    return std::make_shared<Communicator>(
        host_.device(rank), options_.rules,
        Communicator::Site{job_, options_.hosts.empty() ? 0 : options_.hosts[rank]});
  }

  std::shared_ptr<Latch> launch(int rank, Batch batch) {
    comm(rank).launch(stream(rank), std::move(batch));
    return stream(rank).mark().latch;
  }

  void synchronize() {
    for (int rank = 0; rank < size(); ++rank) {
      host_.device(rank).synchronize();
    }
  }

  void onEveryRank(const std::function<void(int)>& body) {
    std::vector<std::future<void>> ranks;
    for (int rank = 0; rank < size(); ++rank) {
      ranks.push_back(std::async(std::launch::async, body, rank));
    }
    for (auto& rank : ranks) {
      rank.get();
    }
  }

 private:
  const WorldOptions options_;
  Job job_;
  Host host_;
  std::vector<std::shared_ptr<Communicator>> comms_;
};

using Values = std::vector<int32_t>;

inline Batch inPlace(CollectiveKind kind, Values& values, int root = 0) {
  return {{{kind, values.data(), values.data(), values.size(), DataType::Int32, {}, root}}, {}, {}};
}

inline Batch transfer(Transfer::Direction direction, int peer, Values& values) {
  return {{}, {{direction, peer, values.data(), values.size(), DataType::Int32}}, {}};
}
inline Batch sending(int peer, Values& values) {
  return transfer(Transfer::Direction::Send, peer, values);
}
inline Batch receiving(int peer, Values& values) {
  return transfer(Transfer::Direction::Receive, peer, values);
}

inline CommError errorOf(const std::function<void()>& call) {
  try {
    call();
    return CommError::None;
  } catch (const CommFailure& failure) {
    return failure.code();
  }
}

inline Batch allReduce(Values& values) { return inPlace(CollectiveKind::AllReduce, values); }

}  // namespace pgsim::test
