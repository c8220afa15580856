// Calls that were captured into a graph.
#include <utility>

#include "core/faults/injector.h"
#include "cuda/nccl/common.h"

using namespace pgsim;

std::shared_ptr<void> ncclComm::holdForGraph() {
  // The time is assumed. It outlasts a tick of torch's watchdog, so that what follows does not
  // depend on whether that has yet let go of the calls that warmed the graph up.
  std::call_once(firstCapture_, [] { Clock::sleepFor(std::chrono::milliseconds(250)); });
  const std::lock_guard lock(graphsMutex_);
  std::erase_if(graphEnds_, [](const auto& end) { return end->isOpen(); });
  return {this, [end = graphEnds_.emplace_back(std::make_shared<Latch>())](void*) { end->open(); }};
}

// commDestroySync, in NCCL's init.cc, has no limit for this and does not look at the abort flag.
void ncclComm::awaitGraphs() {
  std::unique_lock lock(graphsMutex_);
  const auto ends = graphEnds_;
  lock.unlock();
  for (const auto& end : ends) {
    if (!end->isOpen()) {
      Job::instance().log(events::kNote,
                          "a communicator was ended while a CUDA graph still held its calls, so it "
                          "waited for that graph: reset or delete the graph first");
      end->wait();
    }
  }
}

namespace pgsim::nccl {

CapturedPiece::CapturedPiece(std::string_view name, Batch batch)
    : name(name), batch(std::move(batch)) {
  this->batch.connections.clear();  // They are made during the capture.
  if (const Ticket* ticket = TicketScope::current(); ticket != nullptr && ticket->captured) {
    call = ticket->captured;
    isFirstOfCall = !std::exchange(call->hasLibraryCall, true);
  }
}

Graph::Issue replayOf(const Comm& comm, std::vector<CapturedPiece> pieces) {
  return [comm, pieces = std::move(pieces), hold = comm->holdForGraph()](Stream& stream) {
    Batch whole;
    for (const CapturedPiece& piece : pieces) {
      std::optional<TicketScope> scope;
      if (piece.isFirstOfCall) {
        piece.call->turn = piece.call->takeTurn();
      }
      if (piece.call && piece.call->turn.isSkipped) {
        continue;
      }
      if (piece.call) {
        scope.emplace(std::move(piece.call->turn.ticket));
      }
      Batch batch = piece.batch;
      Injector::instance().reachLibraryCall(piece.name, *comm->core, batch);
      whole.append(std::move(batch));
      if (piece.call) {
        piece.call->turn.ticket = std::move(*TicketScope::current());
      }
    }
    comm->core->launch(stream, std::move(whole));
    for (const CapturedPiece& piece : pieces) {
      if (piece.isFirstOfCall && piece.call->turn.afterLaunch) {
        std::exchange(piece.call->turn.afterLaunch, nullptr)();
      }
    }
  };
}

}  // namespace pgsim::nccl
