"""What each rank did and when, as both views show it."""

import functools
import heapq
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pgsim.base.secrets import Secrets
from pgsim.base.words import counted, duration
from pgsim.diagnosis.failures import describe_incident
from pgsim.diagnosis.files import unfinished_write
from pgsim.record.calls import Call
from pgsim.record.history import History, Member
from pgsim.record.processes import RankResult
from pgsim.report.run import Run
from pgsim.report.views.terminal import plain

_MAX_CALLS = 700_000
_MAX_INCIDENTS_OF_A_RANK = 50
_MAX_FILES_OF_A_RANK = 200
_MAX_FOLDS = 24
_SHORTEST_FOLD_SECONDS = 0.05
_TIMEOUTS = ("timeout", "dump_signal")
_MARK_KINDS = {
    **dict.fromkeys(_TIMEOUTS, "timeout"),
    "stuck_watchdog": "timeout",
    "dump_signal": "signal",
    "dismissed": "signal",
    "stopped": "signal",
    "preempted": "signal",
}
_NO_SECRETS = Secrets()


class Span(NamedTuple):
    call: Call
    end: float
    state: str
    """completed, failed, unfinished, or "end not seen"."""


class Mark(NamedTuple):
    time: float
    rank: int
    kind: str
    """fault, timeout, error, signal, file, start, restart or end."""
    text: str
    is_bad: bool = False


class Gap(NamedTuple):
    """A time whose calls are left out."""

    rank: int
    start: float
    end: float


@dataclass(frozen=True)
class Timeline:
    spans: dict[int, list[Span]]
    """By rank, in the order in which they began."""
    marks: list[Mark]
    gaps: list[Gap]
    end: float
    notes: list[str]
    """What is left out."""
    shown: Callable[[str], str]
    """Makes a name or a path of a call fit to show."""

    def folds(self) -> list[tuple[float, float]]:
        """The stretches in which nothing began or ended, and that would dwarf the rest."""
        spans = list(itertools.chain.from_iterable(self.spans.values()))
        times = [0, self.end, *(mark.time for mark in self.marks)]
        times += [span.call.issued for span in spans] + [span.end for span in spans]
        times += [time for gap in self.gaps for time in (gap.start, gap.end)]
        pauses = itertools.pairwise(sorted(times))
        longest = heapq.nlargest(_MAX_FOLDS, pauses, key=lambda gap: gap[1] - gap[0])
        rest = self.end - sum(end - start for start, end in longest)
        least = max(_SHORTEST_FOLD_SECONDS, rest / 4)
        return sorted(gap for gap in longest if gap[1] - gap[0] > least)


def make_timeline(run: Run, history: History, secrets: Secrets = _NO_SECRETS) -> Timeline:
    shown = functools.cache(lambda text: plain(text, secrets))
    members = sorted(history.members, key=lambda member: (member.rank, member.start))
    marks = [mark for member in members for mark in _marks_of(member, shown)]
    marks += [
        Mark(firing.seconds, firing.rank, "fault", shown(f"the fault '{fault.spec}' fired"))
        for fault in run.faults
        for firing in fault.firings
        if firing.seconds is not None
    ]
    end = max([history.end, *(mark.time for mark in marks)])
    half = max(_MAX_CALLS // (2 * len(members) or 1), 1)
    ranks = {mark.rank for mark in marks} | {member.rank for member in members}
    spans: dict[int, list[Span]] = {rank: [] for rank in sorted(ranks)}
    gaps = []
    is_real = bool(run.options.get("hardware"))
    for member in members:
        calls, last_moment = member.calls, min(member.end, end)
        missing = [member.gap] if member.gap else []
        if len(calls) > 2 * half:
            missing.append((calls[half].issued, calls[-half].issued))
            calls = calls[:half] + calls[-half:]
        if missing:
            starts, ends = zip(*missing, strict=True)
            gap = Gap(member.rank, max(min(starts), member.start), min(max(ends), last_moment))
            gaps += [gap] if gap.start < gap.end else []
        spans[member.rank] += (_span_of(call, member, last_moment, is_real) for call in calls)
    notes = list(map(shown, _notes_of(run, gaps)))
    return Timeline(spans, sorted(marks), gaps, end, notes, shown)


def _notes_of(run: Run, gaps: list[Gap]) -> Iterator[str]:
    if gaps:
        yield "The job was long, so calls from its middle are left out."
    for fault in run.faults:
        marked = sum(firing.seconds is not None for firing in fault.firings)
        if marked < fault.fired:
            times = counted(fault.fired, "time")
            yield f"The fault '{fault.spec}' fired {times}; the timeline marks {marked}."


def _span_of(call: Call, member: Member, last_moment: float, is_real: bool) -> Span:
    if call.ended is not None:
        return Span(call, call.ended, "failed" if call.failed else "completed")
    if call.launched:
        return Span(call, max(last_moment, call.issued), "unfinished")
    # No device was seen to take it, so only what the process did next shows that it returned.
    went_on = (
        call is not member.calls[-1]
        or (bool(member.steps) and member.steps[-1].time > call.issued)
        or member.process.exit_code == 0
    )
    if went_on:
        return Span(call, call.issued, "end not seen")
    return Span(call, max(last_moment, call.issued), "end not seen" if is_real else "unfinished")


def _marks_of(member: Member, shown: Callable[[str], str]) -> Iterator[Mark]:
    process, rank = member.process, member.rank
    if member.start != (process.started_seconds or 0):
        yield Mark(member.start, rank, "restart", f"rank {rank} joined a new default group")
    elif process.pid:
        kind = "restart" if process.attempt > 1 else "start"
        yield Mark(member.start, rank, kind, f"rank {rank} started attempt {process.attempt}")
    yield from _incident_marks(member, shown)
    yield from _file_marks(member, shown)
    if member.end == process.ended_seconds:
        text = f"rank {rank} ended {describe_end(process)}"
        yield Mark(member.end, rank, "end", text, is_bad=process.exit_code != 0)


def _file_marks(member: Member, shown: Callable[[str], str]) -> Iterator[Mark]:
    files, unfinished = member.files, unfinished_write(member)
    deeds = [(read.time, f"read {read.path}") for read in files.reads]
    for write in files.writes:
        if write is unfinished:
            deeds.append((write.start, f"began to write {write.path}, and never closed it"))
        elif write.end is not None and write.end != math.inf:
            deeds.append(
                (write.start, f"wrote {write.path} in {duration(write.end - write.start)}")
            )
    for trouble in files.troubles:
        how = f"failed to {trouble.io}" if trouble.error else f"waited to {trouble.io}"
        deeds.append((trouble.time, f"{how} {trouble.path}"))
    # The last ones are nearest to whatever ended the process.
    for time, deed in sorted(deeds)[-_MAX_FILES_OF_A_RANK:]:
        yield Mark(time, member.rank, "file", shown(f"rank {member.rank} {deed}"))


def describe_end(process: RankResult) -> str:
    """As in "by SIGKILL (from: fault)"."""
    if process.signal:
        sender = f" (from: {process.signal_sender})" if process.signal_sender else ""
        return f"by {process.signal}{sender}"
    return "unobserved" if process.exit_code is None else f"with status {process.exit_code}"


def _incident_marks(member: Member, shown: Callable[[str], str]) -> Iterator[Mark]:
    # The mark of the end says these, and torch repeats a timeout as it dumps and as it aborts.
    in_the_end = () if member.process.ended_seconds is None else ("signal", "exit")
    timeouts = [incident for incident in member.incidents if incident.kind in _TIMEOUTS]
    incidents = [
        incident
        for incident in member.incidents
        if incident.kind not in in_the_end
        and (incident.kind not in _TIMEOUTS or incident is timeouts[0])
    ]
    for incident in incidents[:_MAX_INCIDENTS_OF_A_RANK]:
        # The description cuts a long text, which must not leave half a secret or half a code.
        readable = incident._replace(text=shown(incident.text))
        text = shown(describe_incident(readable, [member.rank]))
        if incident.kind in _TIMEOUTS and len(timeouts) > 1:
            text += f" (and {counted(len(timeouts) - 1, 'later message')} of a timeout)"
        kind = _MARK_KINDS.get(incident.kind, "error")
        yield Mark(incident.time, member.rank, kind, text, is_bad=kind != "signal")
    if rest := incidents[_MAX_INCIDENTS_OF_A_RANK:]:
        text = f"rank {member.rank} had {counted(len(rest), 'more incident')}, not marked here"
        yield Mark(rest[0].time, member.rank, "error", text)


def failure_of(run: Run, timeline: Timeline) -> tuple[int, float] | None:
    """The rank and the time to show first: the diagnosis's, or else the first sign of trouble."""
    for finding in run.diagnosis.findings:
        calls = [*finding.calls, *(wait.call for wait in finding.waits)]
        ranks = [*finding.culprits, *(rank for call in calls for rank in call.ranks)]
        rank = next((rank for rank in ranks if rank in timeline.spans), None)
        if finding.summary == run.diagnosis.summary and rank is not None:
            return rank, finding.seconds
    signs = [(mark.time, mark.rank) for mark in timeline.marks if mark.is_bad]
    if run.outcome == "hung":
        for rank, spans in timeline.spans.items():
            signs += [(span.call.issued, rank) for span in spans if span.state == "unfinished"]
    return min(signs)[::-1] if signs else None
