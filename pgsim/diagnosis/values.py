"""Finds wrong values: results and replicas that differ, and who first gave a NaN."""

import itertools
from collections.abc import Iterable, Iterator

from pgsim.base.words import named
from pgsim.diagnosis.causes import Cause
from pgsim.diagnosis.findings import Finding, describe, odd_ones, rank_calls
from pgsim.record.calls import Call, Step
from pgsim.record.history import Member, Round

VALUES = Cause("values", spoils_result=True, bug="the ranks' values differ")

_SUMS = ("sum", "avg", "premul_sum")


def find_wrong_values(round_: Round, before: float) -> Iterator[Finding]:
    replicas = _known_replicas_differ(round_, before) or _different_replicas(round_, before)
    found = (_different_result(round_, before), _non_finite_input(round_, before), replicas)
    return filter(None, found)


def _different_result(round_: Round, before: float) -> Finding | None:
    for meeting in round_.meetings.values():
        results = {
            rank: call.fingerprint
            for rank, call in meeting.items()
            if call.fingerprint is not None and call.succeeded and (call.ended or 0) < before
        }
        if len(set(results.values())) > 1:
            call, odd = meeting[min(results)], odd_ones(results)
            who = f"{named(odd)} got another result" if odd else "the ranks got different results"
            time = min(meeting[rank].ended or 0 for rank in results)
            text = f"{who} from {describe(call)}"
            return Finding(VALUES, text, odd, time, rank_calls(meeting.values()))
    return None


def _non_finite_input(round_: Round, before: float) -> Finding | None:
    origins = (_origin_of_lasting_damage(member, before) for member in round_.members.values())
    first = min(filter(None, origins), key=lambda call: call.entered or 0, default=None)
    if first is None:
        return None
    meeting = round_.meetings.get(first.meeting, {first.rank: first})
    givers = sorted(rank for rank, call in meeting.items() if call.gave_non_finite)
    text = f"{named(givers)} gave a NaN or an infinity to {describe(first)}"
    culprits = givers if len(givers) < len(meeting) else []
    return Finding(
        VALUES, text, culprits, first.entered or 0, rank_calls(meeting.values()), gist="a NaN"
    )


def _origin_of_lasting_damage(member: Member, before: float) -> Call | None:
    """Loss scaling overflows on purpose, but is rid of it a step later."""
    calls = [call for call in member.calls if call.issued < before and not call.is_on_host]
    damaged = [call for call in calls if call.gave_non_finite and call.reduction in _SUMS]
    steps = {call.steps for call in damaged}
    last_step = max((call.steps for call in calls if call.reduction in _SUMS), default=0)
    if not steps & {last_step, last_step - 1}:
        return None
    since = next(step for step in itertools.count(max(steps), -1) if step - 1 not in steps)
    # A mask holds infinities all the time, so data that is only moved must have been finite once.
    was_finite = set()
    for call in calls:
        if not call.gave_non_finite:
            was_finite.add((call.site, call.count))
        elif (call.reduction in _SUMS and call.steps >= since) or (
            not call.reduction and call.steps >= since - 1 and (call.site, call.count) in was_finite
        ):
            return call
    return None


def _different_replicas(round_: Round, before: float) -> Finding | None:
    """Ranks count as replicas once a step has left them with the same parameters.

    Shards that start equal stay so while the learning rate is zero. So until the ranks have been
    seen to change together, only a minority that leaves the others counts.
    """
    by_step: dict[tuple[int, int], dict[int, int]] = {}
    times: dict[tuple[int, int], float] = {}
    for member in round_.members.values():
        for step in member.steps:
            if step.fingerprint is not None and step.elements and step.time < before:
                key = step.number, step.elements
                by_step.setdefault(key, {})[member.rank] = step.fingerprint
                times[key] = max(times.get(key, 0), step.time)
    # By size and by set of ranks, the values that they have had in common.
    replicas: dict[int, dict[frozenset[int], set[int]]] = {}
    for (number, elements), weights in sorted(by_step.items()):
        for ranks, shared in replicas.setdefault(elements, {}).items():
            seen = {rank: weights[rank] for rank in ranks & weights.keys()}
            if len(set(seen.values())) > 1 and ((odd := odd_ones(seen)) or len(shared) > 1):
                text = _describe_difference(number, seen, odd)
                return Finding(VALUES, text, odd, times[number, elements])
        sides: dict[int, set[int]] = {}
        for rank, fingerprint in weights.items():
            sides.setdefault(fingerprint, set()).add(rank)
        known = replicas[elements]
        for ranks in [r for r in known if len({weights[n] for n in r & weights.keys()}) > 1]:
            del known[ranks]
        for fingerprint, side in sides.items():
            if len(side) > 1:
                known.setdefault(frozenset(side), set()).add(fingerprint)
    return None


def _known_replicas_differ(round_: Round, before: float) -> Finding | None:
    """DDP says which ranks are replicas, and so do gradients that are the same on each."""
    weights: dict[tuple[int, int, str], dict[int, Step]] = {}
    for member in round_.members.values():
        # Gradients can also be equal by chance, in a job that never exchanges them.
        has_reduced = any(call.reduction in _SUMS for call in member.calls)
        for step in member.steps:
            key = member.replicas.get(step.elements)
            is_replica = key and (has_reduced or not key.startswith("gradients"))
            if key and is_replica and step.fingerprint is not None and step.time < before:
                weights.setdefault((step.number, step.elements, key), {})[member.rank] = step
    have_agreed = set()
    ties: dict[tuple[int, str], tuple[int, set[int], Finding]] = {}
    for (number, elements, key), steps in sorted(weights.items()):
        values = {rank: step.fingerprint for rank, step in steps.items()}
        replicas = elements, key
        if len(set(values.values())) == 1:
            if len(values) > 1:
                have_agreed.add(replicas)
            continue
        odd, time = odd_ones(values), max(step.time for step in steps.values())
        # A busy stream hides a rank's values. A later step then breaks the tie among the others.
        first, suspects, earlier = ties.get(replicas, (number, set(values), None))
        if earlier and not (odd and suspects >= set(odd) and values.keys() - suspects):
            continue
        text = _describe_difference(first, values, odd)
        if replicas not in have_agreed:
            text += "; these replicas never agreed"
        finding = Finding(VALUES, text, odd, earlier.seconds if earlier else time)
        if odd:
            return finding
        ties[replicas] = number, suspects, finding
    return next((finding for _, _, finding in ties.values()), None)


def _describe_difference(step: int, ranks: Iterable[int], odd: list[int]) -> str:
    whose = f"{named(odd)} differ from the others'" if odd else f"{named(ranks)} differ"
    return f"after optimizer step {step} the parameters of {whose}"
