#include "core/ticket.h"

#include <utility>

namespace pgsim {
namespace {
thread_local Ticket* currentTicket = nullptr;
}

Ticket::Ticket(std::string_view op, GroupLabel group,
               std::function<std::optional<uint64_t>()> sequenceNumber)
    : op(op),
      group(std::move(group)),
      sequenceNumber(std::move(sequenceNumber)),
      outer_(std::exchange(currentTicket, this)) {}

Ticket::Ticket(std::vector<CollectiveEffect> effects) : Ticket({}, {}, nullptr) {
  punched_ = true;
  effects_ = std::move(effects);
}

Ticket::~Ticket() { currentTicket = outer_; }

Ticket* Ticket::current() { return currentTicket; }

std::vector<CollectiveEffect> Ticket::takeEffects() { return std::exchange(effects_, {}); }

bool Ticket::punch() { return !std::exchange(punched_, true); }

}  // namespace pgsim
