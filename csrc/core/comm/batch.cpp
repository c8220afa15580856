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
    if (movesNoValues(call, size)) {
      continue;
    }
    buffers.push_back({onInput ? const_cast<void*>(call.input) : call.output,
                       onInput ? inputCountOf(call, rank, size) : outputCountOf(call, rank, size),
                       call.type});
  }
  for (const Transfer& call : transfers) {
    if (onInput == (call.direction == Transfer::Direction::Send) && !movesNoValues(call)) {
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
  std::ranges::move(call.uses, std::back_inserter(uses));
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

void Batch::noteUse(const Origin& origin, int rank, int size) {
  std::vector<Access>& accesses = uses.emplace_back(Use{origin, {}}).accesses;
  for (const Collective& call : collectives) {
    const size_t width = widthOf(call.type);
    const auto input = ByteRange::at(call.input, inputCountOf(call, rank, size) * width);
    const auto output = ByteRange::at(call.output, outputCountOf(call, rank, size) * width);
    accesses.push_back({input, Access::kRead});
    // What is in its place already is not copied (all_gather.h and broadcast.h, in NCCL).
    const bool onlyCopies =
        call.kind == CollectiveKind::AllGather || call.kind == CollectiveKind::Broadcast;
    if (onlyCopies && output.holds(input)) {
      accesses.push_back({ByteRange{output.begin, input.begin}, Access::kWrite});
      accesses.push_back({ByteRange{input.end, output.end}, Access::kWrite});
    } else if (output == input) {
      accesses.back().mode = Access::kWrite;
    } else {
      accesses.push_back({output, Access::kWrite});
    }
  }
  for (const Transfer& call : transfers) {
    accesses.push_back(
        {ByteRange::at(call.data, call.count * widthOf(call.type)),
         call.direction == Transfer::Direction::Send ? Access::kRead : Access::kWrite});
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
