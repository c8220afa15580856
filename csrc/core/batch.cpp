#include "core/batch.h"

#include <algorithm>

#include "core/inspect.h"

namespace pgsim {

bool Batch::take(const CollectiveEffect& effect, int rank, int size) {
  if (!effect.corruption) {
    effects.push_back(effect);
    return true;
  }
  const bool onInput = effect.corruption->in == Corruption::In::Input;
  std::vector<Buffer> buffers;
  for (const Collective& call : collectives) {
    buffers.push_back({onInput ? const_cast<void*>(call.input) : call.output,
                       onInput ? inputCountOf(call, rank, size) : outputCountOf(call, rank, size),
                       call.type});
  }
  for (const Transfer& call : transfers) {
    if (onInput == (call.direction == Transfer::Direction::Send)) {
      buffers.push_back({call.data, call.count, call.type});
    }
  }
  const auto found = std::ranges::find_if(buffers, [](Buffer buffer) { return buffer.count != 0; });
  if (found != buffers.end()) {
    damage.push_back({*found, *effect.corruption});
  }
  return found != buffers.end();
}

void Batch::append(Batch call) {
  for (const Part& part : call.parts) {
    parts.push_back({part.call, collectives.size() + part.first, part.count});
  }
  std::ranges::move(call.collectives, std::back_inserter(collectives));
  std::ranges::move(call.transfers, std::back_inserter(transfers));
  std::ranges::move(call.effects, std::back_inserter(effects));
  std::ranges::move(call.damage, std::back_inserter(damage));
}

void Batch::applyDamage(Corruption::In side) const {
  for (const auto& [buffer, corruption] : damage) {
    if (corruption.in == side) {
      corrupt(buffer.data, buffer.count, buffer.type, corruption);
    }
  }
}

void Batch::traceAs(const TracedCall& call) {
  if (call) {
    call.addPart();
    parts.push_back({call, 0, collectives.size()});
  }
}

void Batch::inspectInputs(int rank, int size) const {
  for (const Part& part : parts) {
    for (const Collective& call : std::span(collectives).subspan(part.first, part.count)) {
      if (holdsNonFinite(call.input, inputCountOf(call, rank, size), call.type)) {
        part.call.flag(CallRecord::kNonFiniteInput);
      }
    }
  }
}

void Batch::inspectOutputs(int rank, int size) const {
  for (const Part& part : parts) {
    for (const Collective& call : std::span(collectives).subspan(part.first, part.count)) {
      if (call.kind == CollectiveKind::AllReduce || call.kind == CollectiveKind::AllGather ||
          call.kind == CollectiveKind::Broadcast) {
        const size_t bytes = outputCountOf(call, rank, size) * widthOf(call.type);
        part.call.addFingerprint(fingerprintOf(call.output, bytes));
      }
    }
  }
}

}  // namespace pgsim
