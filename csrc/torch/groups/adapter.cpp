#include "torch/groups/adapter.h"

#include "core/faults/injector.h"
#include "torch/groups/accelerator.h"
#include "torch/groups/hardware.h"

namespace pgsim {
namespace {

constinit const GroupAdapter* firstAdapter = nullptr;

}  // namespace

GroupAdapter::GroupAdapter() : next_(std::exchange(firstAdapter, this)) {}

const GroupAdapter* GroupAdapter::of(c10d::Backend& backend, c10::DeviceType device) {
  const GroupAdapter* adapter = firstAdapter;
  while (adapter != nullptr && !adapter->owns(backend, device)) {
    adapter = adapter->next_;
  }
  return adapter;
}

uint64_t GroupAdapter::nextSequenceNumber(std::string_view, c10d::Backend& backend) const {
  return backend.getSequenceNumberForGroup() + 1;
}

void GroupAdapter::run(CollectiveCall& call, c10d::Backend& backend, Ticket ticket) const {
  if (Injector::instance().isOnHardware()) {
    runOnHardware(call, backend, ticket.effects);
  } else {
    accelerator::runWithTicket(std::move(ticket), [&] { call.run(); });
  }
}

}  // namespace pgsim
