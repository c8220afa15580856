"""What each rank did and when, as both views show it."""

import heapq
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pgsim.diagnosis.failures import describe_incident
from pgsim.job.report import Run
from pgsim.record.calls import Call
from pgsim.record.history import History, Member

_MAX_CALLS = 700_000
_MAX_INCIDENTS_OF_A_RANK = 50
_MAX_FOLDS = 24
_SHORTEST_FOLD_SECONDS = 0.05
_MARK_KINDS = {"timeout": "timeout", "stuck_watchdog": "timeout", "dismissed": "end"}


class Span(NamedTuple):
    call: Call
    end: float
    state: str
    """completed, failed, unfinished, or "end not seen"."""


class Mark(NamedTuple):
    time: float
    rank: int
    kind: str
    """fault, timeout, error, start, restart or end."""
    text: str


@dataclass(frozen=True)
class Timeline:
    spans: dict[int, list[Span]]
    """By rank, in the order in which they began."""
    marks: list[Mark]
    end: float
    is_partial: bool
    """Whether calls from the middle of a long job are left out."""

    def folds(self) -> list[tuple[float, float]]:
        """The stretches in which nothing began or ended, and that would dwarf the rest."""
        spans = list(itertools.chain.from_iterable(self.spans.values()))
        times = [0, self.end, *(mark.time for mark in self.marks)]
        times += [span.call.issued for span in spans] + [span.end for span in spans]
        gaps = itertools.pairwise(sorted(times))
        longest = heapq.nlargest(_MAX_FOLDS, gaps, key=lambda gap: gap[1] - gap[0])
        rest = self.end - sum(end - start for start, end in longest)
        least = max(_SHORTEST_FOLD_SECONDS, rest / 4)
        return sorted(gap for gap in longest if gap[1] - gap[0] > least)


def make_timeline(run: Run, history: History) -> Timeline:
    members = sorted(history.members, key=lambda member: (member.rank, member.start))
    marks = [mark for member in members for mark in _marks_of(member)]
    marks += [
        Mark(firing.seconds, firing.rank, "fault", f"the fault '{fault.spec}' fired")
        for fault in run.faults
        for firing in fault.firings
        if firing.seconds is not None
    ]
    end = max([history.end, *(mark.time for mark in marks)])
    half = max(_MAX_CALLS // (2 * len(members) or 1), 1)
    spans: dict[int, list[Span]] = {rank: [] for rank in sorted({mark.rank for mark in marks})}
    for member in members:
        calls = member.calls
        kept = calls if len(calls) <= 2 * half else calls[:half] + calls[-half:]
        spans[member.rank] += (_span_of(call, min(member.end, end)) for call in kept)
    is_partial = any(member.gap or len(member.calls) > 2 * half for member in members)
    return Timeline(spans, sorted(marks), end, is_partial)


def _span_of(call: Call, last_moment: float) -> Span:
    if call.ended is not None:
        return Span(call, call.ended, "failed" if call.failed else "completed")
    if call.launched:
        return Span(call, max(last_moment, call.issued), "unfinished")
    return Span(call, call.issued, "end not seen")


def _marks_of(member: Member) -> Iterator[Mark]:
    process, rank = member.process, member.rank
    if member.start != (process.started_seconds or 0):
        yield Mark(member.start, rank, "restart", f"rank {rank} joined a new default group")
    else:
        kind = "restart" if process.attempt > 1 else "start"
        yield Mark(member.start, rank, kind, f"rank {rank} started attempt {process.attempt}")
    # torch repeats a timeout as it dumps and as it ends the process.
    repeats = [incident for incident in member.incidents if incident.kind == "timeout"][1:]
    for incident in member.incidents[:_MAX_INCIDENTS_OF_A_RANK]:
        if incident in repeats:
            continue
        kind = _MARK_KINDS.get(incident.kind, "error")
        yield Mark(incident.time, rank, kind, describe_incident(incident, [rank]))
    if process.exit_code == 0 and member.end == process.ended_seconds:
        yield Mark(member.end, rank, "end", f"rank {rank} exited with 0")
