#include "core/comm/ticket.h"

namespace pgsim {
namespace {
thread_local Ticket* currentTicket = nullptr;
}

TicketScope::TicketScope(Ticket ticket)
    : ticket_(std::move(ticket)), outer_(std::exchange(currentTicket, &ticket_)) {}

TicketScope::~TicketScope() { currentTicket = outer_; }

Ticket* TicketScope::current() { return currentTicket; }

}  // namespace pgsim
