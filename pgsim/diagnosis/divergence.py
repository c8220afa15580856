"""Finds the first collective at which the ranks no longer did the same thing."""

from collections.abc import Iterable

from pgsim.base.words import named
from pgsim.diagnosis.causes import OUT_OF_STEP, Cause
from pgsim.diagnosis.findings import Finding, describe, odd_ones, rank_calls
from pgsim.record.calls import Call
from pgsim.record.history import Round

DIVERGENCE = Cause("divergence", spoils_result=True, bug=OUT_OF_STEP)

Meeting = dict[int, Call]


def find_divergence(round_: Round, before: float, stuck: Iterable[Call]) -> Finding | None:
    """A call that is left out often pairs up with the next one of its kind, and shows much later:
    as a mismatch, or as one of the `stuck` calls.
    """
    mismatch = next((m for m in _meetings(round_, before) if _differ_in_signature(m)), None)
    symptoms = list(mismatch.values() if mismatch else stuck)
    groups = {call.group for call in symptoms if not call.is_transfer}
    end = max((call.issued for call in symptoms), default=0)
    for meeting in _meetings(round_, end):
        if next(iter(meeting.values())).group in groups and (ahead := _skippers(round_, meeting)):
            usual = next(call for rank, call in meeting.items() if rank not in ahead)
            text = f"{named(ahead)} left out {describe(usual)} in step {usual.steps + 1}"
            return Finding(DIVERGENCE, text, ahead, usual.issued, rank_calls(meeting.values()))
    if mismatch is None:
        return None
    calls = rank_calls(mismatch.values())
    listed = "; ".join(f"{named(c.ranks)} called {describe(c, in_full=True)}" for c in calls[:4])
    return Finding(
        DIVERGENCE,
        f"the ranks disagree: {listed}",
        odd_ones({rank: call.signature for rank, call in mismatch.items()})
        if len(mismatch) == len(symptoms[0].parties) or len(mismatch) > 2
        else [],
        min(call.issued for call in symptoms),
        calls,
    )


def _meetings(round_: Round, before: float) -> Iterable[Meeting]:
    for meeting in round_.meetings.values():
        calls = {
            rank: call
            for rank, call in meeting.items()
            if call.issued <= before and not call.is_on_host
        }
        if len(calls) > 1:
            yield calls


def _differ_in_signature(meeting: Meeting) -> bool:
    return len({call.signature for call in meeting.values()}) > 1


def _skippers(round_: Round, meeting: Meeting) -> list[int]:
    """The ranks that are a step ahead at a call that the others make in every step."""
    behind = min(meeting.values(), key=lambda call: call.steps)
    ahead = sorted(rank for rank, call in meeting.items() if call.steps > behind.steps)
    if not ahead or behind.is_transfer or 2 * len(ahead) > len(meeting):
        return []

    def made(rank: int, steps: int, until: float = float("inf")) -> int:
        return sum(
            (call.group, call.site, call.steps) == (behind.group, behind.site, steps)
            and call.issued <= until
            for call in round_.members[rank].calls
        )

    so_far = made(behind.rank, behind.steps, behind.issued)
    usual = max(made(behind.rank, behind.steps + other) for other in (-1, 1))
    if so_far > usual or any(made(rank, behind.steps) >= so_far for rank in ahead):
        return []
    return ahead
