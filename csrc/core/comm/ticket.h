// A ticket carries what the framework knows about a collective, and the faults that it matched,
// down to the stand-in library, which sees only buffers.
#pragma once

#include <string_view>
#include <utility>

#include "core/base/latch.h"
#include "core/comm/collective_effect.h"
#include "core/order/access.h"
#include "core/record/trace.h"

namespace pgsim {

struct GroupLabel {
  std::string name;
  std::string description;
  const void* backend = nullptr;
};

struct CapturedCall;

struct Ticket {
  std::string_view op;
  GroupLabel group;
  std::optional<uint64_t> seq{};
  // The first library call that they can act on takes them.
  std::vector<CollectiveEffect> effects{};
  TracedCall traced{};
  std::shared_ptr<Latch> reachedLibrary{};
  Origin origin{};
  // Set, with no effects and no trace, if the call goes into a graph.
  std::shared_ptr<CapturedCall> captured{};
};

// A call of the framework's in a graph. Faults and the record meet it at each launch instead.
struct CapturedCall {
  struct Turn {
    Ticket ticket;
    bool isSkipped = false;
    std::function<void()> afterLaunch{};
  };

  std::function<Turn()> takeTurn;
  // It may have made several library calls. The first takes the turn, and the others share it.
  bool hasLibraryCall = false;
  Turn turn{};
};

// The `op` of a ticket under which pgsim's own subclass aborts its group.
constexpr std::string_view kHandsOnAbort = "abort";

// While it lives, its ticket describes the library calls that its thread makes.
class TicketScope {
 public:
  explicit TicketScope(Ticket ticket);
  ~TicketScope();
  TicketScope(const TicketScope&) = delete;
  TicketScope& operator=(const TicketScope&) = delete;

  static Ticket* current();

 private:
  Ticket ticket_;
  Ticket* const outer_;
};

}  // namespace pgsim
