#include "core/comm/batch.h"

#include <algorithm>

#include "core/numerics/inspect.h"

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
    damage.push_back({*found, effect});
  }
  return found != buffers.end();
}

void Batch::append(Batch call) {
  launched = launched ? launched : std::move(call.launched);
  std::ranges::move(call.connections, std::back_inserter(connections));
  std::ranges::move(call.parts, std::back_inserter(parts));
  std::ranges::move(call.collectives, std::back_inserter(collectives));
  std::ranges::move(call.transfers, std::back_inserter(transfers));
  std::ranges::move(call.effects, std::back_inserter(effects));
  std::ranges::move(call.damage, std::back_inserter(damage));
}

void Batch::applyDamage(Corruption::In side) const {
  for (const Damage& planned : damage) {
    planned.effect.damage(side, [&](const Corruption& corruption) {
      const Buffer& buffer = planned.buffer;
      // Only a call's result has a fingerprint on record.
      const auto fingerprint = [&] {
        return side == Corruption::In::Output
                   ? fingerprintOf(buffer.data, buffer.count * widthOf(buffer.type))
                   : 0;
      };
      const uint64_t before = fingerprint();
      corrupt(buffer.data, buffer.count, buffer.type, corruption);
      planned.traced.amendFingerprint(fingerprint() - before);
    });
  }
}

void Batch::traceAs(const TracedCall& call) {
  parts.push_back(call);
  for (Collective& collective : collectives) {
    collective.traced = call;
  }
  for (Damage& planned : damage) {
    planned.traced = call;
  }
}

}  // namespace pgsim
