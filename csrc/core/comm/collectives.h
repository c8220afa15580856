#pragma once

#include <functional>
#include <vector>

#include "core/numerics/reduce.h"
#include "core/record/trace.h"
#include "core/transport/endpoint.h"

namespace pgsim {

enum class CollectiveKind : uint8_t {
  AllReduce,
  Reduce,
  ReduceScatter,
  Broadcast,
  AllGather,
  AllToAll,
  Gather,
  Scatter,
};

struct Collective {
  CollectiveKind kind;
  const void* input;
  void* output;
  size_t count;  // Elements in one rank's share.
  DataType type;
  Reduction reduction{};
  int root = 0;
  TracedCall traced{};  // It hears of the values that go in and come out.
};

Signature signatureOf(const Collective& collective, uint64_t sequence = 0);
// The elements that it takes from and gives to one rank.
size_t inputCountOf(const Collective& collective, int rank, int size);
size_t outputCountOf(const Collective& collective, int rank, int size);

// At full size, whether it is too large to have values.
bool movesNoValues(const Collective& collective, int size);

// Runs one rank's side of collectives. A rank waits for the peers whose data it needs or passes on,
// and for room in its ring. One that reads the data of a different collective hangs, unless the
// rules ask for wrong values.
class CollectiveRunner {
 public:
  // Its rounds count on from `firstRound`. A peer that is short of that has not begun.
  CollectiveRunner(Endpoint& endpoint, uint64_t firstRound);

  // False if aborted or out of time.
  bool run(const Collective& collective);

 private:
  // A run of elements within every share.
  struct Chunk {
    size_t first;
    size_t count;
  };
  struct Peers {
    int first;
    int end;
  };
  struct Waits {
    Peers sources;
    Peers awaited = sources;
    std::optional<int> upstream{};  // A rank that must finish the round first.
  };
  using Writer = std::function<void(std::byte* slot)>;
  using Reader = std::function<void()>;

  // Empty if aborted or out of time.
  std::optional<bool> allRanksAgree();
  // A chunk at a time, while it is in the cache.
  void inspectInput(const Collective& collective, Chunk chunk) const;
  void inspectOutput(const Collective& collective, Chunk chunk) const;
  Waits waitsOf(const Collective& collective) const;
  bool runWithoutValues(const Collective& collective, size_t rounds);
  bool moveChunk(const Collective& collective, Chunk chunk);
  bool allReduceChunkInTwoRounds(const Collective& collective, Chunk chunk);
  // Fills this rank's slot if there is a `write`, and calls `read` with the slots of its sources in
  // incoming_. `bytes` is the most that any rank writes, and must be the same on all.
  bool round(size_t bytes, const Writer& write, const Waits& waits, const Reader& read);
  void advanceIncoming(size_t bytes);

  Endpoint& endpoint_;
  uint64_t roundsFinished_;
  Signature signature_{};
  bool sawMismatch_ = false;
  std::vector<const std::byte*> incoming_;
};

}  // namespace pgsim
