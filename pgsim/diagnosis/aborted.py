"""Finds an optimizer step on the output of a collective that never completed.

An abort frees the stream, so a step that was queued behind the collective runs on what the buffer
happens to hold. That is common, and harmless unless the job then uses those weights.
"""

import math
from collections.abc import Iterator

from pgsim.base.words import named
from pgsim.diagnosis.findings import Finding, describe, rank_calls
from pgsim.diagnosis.values import VALUES
from pgsim.record.calls import Call, Step
from pgsim.record.history import History, Member, Round, WeightsUse


def find_step_on_aborted_output(round_: Round, history: History) -> Finding | None:
    found = [
        damage
        for member in round_.members.values()
        if any(call.failed for call in member.calls)
        and (damage := next(_damaged_uses(member, history), None))
    ]
    if not found:
        return None
    call, step, use = min(found, key=lambda damage: damage[2].time)
    text = (
        f"{named(call.rank for call, _, _ in found)} took optimizer step {step.number} on the "
        f"output of {describe(call)}, which was aborted, and then {use.how} those weights"
    )
    return Finding(
        VALUES, text, [], use.time, rank_calls(call for call, _, _ in found), gist="an abort"
    )


def _damaged_uses(member: Member, history: History) -> Iterator[tuple[Call, Step, WeightsUse]]:
    # The process may have joined another group before it stepped, or before it used the weights.
    lives = [other for other in history.members if other.process is member.process]
    steps = [step for life in lives for step in life.steps]
    # A single element is a loss or a flag, and no gradient.
    reductions = [
        call for life in lives for call in life.calls if call.reduction and call.count > 1
    ]
    uses = [use for life in lives for use in life.weights_uses]
    if member.process.exit_code == 0:
        uses.append(WeightsUse(lives[-1].end, "finished with", None))
    first_uses: dict[int, WeightsUse] = {}
    for use in uses:
        first_uses.setdefault(sum(step.time <= use.time for step in steps) - 1, use)
    for index, use in first_uses.items():
        if index < 0 or _is_undone(step := steps[index], use, steps):
            continue
        since = steps[index - 1].time if index else -math.inf
        last = next((c for c in reversed(reductions) if since < c.issued < step.time), None)
        if last and _fed(last, step, use) and last in member.calls:
            yield last, step, use


def _is_undone(step: Step, use: WeightsUse, steps: list[Step]) -> bool:
    """A copy into `.data` is no reload to torch, but shows in the values."""
    if use.how == "reloaded" or use.fingerprint is None:
        return use.how == "reloaded"
    earlier = [other.fingerprint for other in steps if other.time < step.time]
    return step.fingerprint not in (None, use.fingerprint) or use.fingerprint in earlier


def _fed(call: Call, step: Step, use: WeightsUse) -> bool:
    if not call.failed or call.refused or call.ended is None or call.ended > use.time:
        return False
    # A device that fails or is stopped drops the work that is queued.
    return call.aborted or call.ended < step.time
