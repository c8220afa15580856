#pragma once

#include <span>
#include <vector>

#include "core/numerics/reduce.h"
#include "core/transport/endpoint.h"

namespace pgsim {

struct Transfer {
  enum class Direction { Send, Receive };

  Direction direction;
  int peer;
  void* data;
  size_t count;
  DataType type;
};

// At full size, whether it is too large to have values.
bool movesNoValues(const Transfer& transfer);

// Runs one rank's sends and receives. Those given together progress together, but in order between
// any two ranks. A receive that meets a send of another size, or one that is out of turn, hangs
// unless the rules ask for wrong values.
class TransferRunner {
 public:
  // Its counts start at `first`. A peer that is short of that has not begun.
  TransferRunner(Endpoint& endpoint, uint64_t first);

  // False if aborted or out of time.
  bool run(std::span<const Transfer> transfers);

 private:
  struct Progress {
    Transfer transfer;
    size_t totalBytes;
    size_t movedBytes = 0;
    bool started = false;
    bool finished = false;
  };

  Lane& laneOf(const Transfer& transfer) const;
  bool canAdvance(const Progress& progress) const;
  Need needOf(const Transfer& blocked) const;
  void send(Progress& progress);
  void receive(Progress& progress);
  uint32_t takeBlock();
  void reclaimBlocks(int peer);

  Endpoint& endpoint_;
  // Reused last in, first out, so that the pages touched follow the bytes in flight.
  std::vector<uint32_t> freeBlocks_;
  uint32_t blocksEverUsed_ = 0;
  std::vector<uint64_t> reclaimed_;  // By peer: lane entries whose block is free again.
};

}  // namespace pgsim
