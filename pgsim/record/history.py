"""Puts the ranks' records side by side, in rounds: the ranks that joined one default group."""

import bisect
import contextlib
import functools
import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pgsim.job.folder import RunFolder
from pgsim.job.ranks import Process, RankResult, rank_processes
from pgsim.job.state import JobState
from pgsim.record import output
from pgsim.record.calls import Call, Group, Site, Step, Trace, read_trace

_ENDING_SIGNALS = {"SIGTERM", "SIGKILL", "SIGINT", "SIGHUP"}


class Incident(NamedTuple):
    """`kind` is exception, signal, exit, stopped, dismissed, timeout, stuck_watchdog,
    device_failed, comm_failed or link_failed. A rank is dismissed by its launcher or by pgsim.
    """

    time: float
    kind: str
    text: str
    source: str = ""
    sender: str = ""


@dataclass(eq=False)
class Member:
    """One process in one round."""

    rank: int
    process: RankResult
    start: float
    end: float = math.inf
    """When the process ended, or joined another round."""
    store: str = ""
    calls: list[Call] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
    gap: tuple[float, float] | None = None
    """A time whose calls are not known."""


@dataclass(eq=False)
class Round:
    members: dict[int, Member]

    @property
    def attempt(self) -> int:
        return max(member.process.attempt for member in self.members.values())

    @property
    def calls(self) -> Iterator[Call]:
        return (call for member in self.members.values() for call in member.calls)

    @functools.cached_property
    def meetings(self) -> dict[Hashable, dict[int, Call]]:
        """By rank, the calls that belong together, in the order in which they were first made."""
        found: dict[Hashable, dict[int, Call]] = {}
        for call in sorted(self.calls, key=lambda call: call.issued):
            if (meeting := call.meeting) is not None:
                found.setdefault(meeting, {})[call.rank] = call
        return found

    def incidents(self, *kinds: str) -> list[tuple[Incident, Member]]:
        found = [(i, m) for m in self.members.values() for i in m.incidents if i.kind in kinds]
        return sorted(found, key=lambda pair: pair[0].time)


@dataclass
class History:
    rounds: list[Round]
    end: float

    @property
    def members(self) -> Iterator[Member]:
        return (member for round_ in self.rounds for member in round_.members.values())


def read_history(folder: RunFolder, state: JobState, end: float) -> History:
    # A later process may have taken a trace's file.
    owners = {event["file"]: event for event in state.of_kind("trace")}
    members = []
    for process in rank_processes(state, folder):
        trace = Trace([], [])
        for event in process.of_kind("trace"):
            trace.gap = (0, math.inf)
            if owners[event["file"]] is event:
                with contextlib.suppress(OSError):
                    path = folder.job / event["file"]
                    trace = read_trace(path, *_tables_of(process), state.start_ns)
        members += _members_of(process, trace, state)
    return History(rounds_of(members), end)


def rounds_of(members: list[Member]) -> list[Round]:
    rounds: list[Round] = []
    latest: dict[str, Round] = {}
    for member in sorted(members, key=lambda member: member.start):
        current = latest.get(member.store)
        if (
            current is None
            or member.rank in current.members
            or (
                all(other.end < member.start for other in current.members.values())
                and member.process.attempt > current.attempt
            )
        ):
            rounds.append(current := Round({}))
        latest[member.store] = current
        current.members[member.rank] = member
        for call in member.calls:
            call.rank = member.rank
    return rounds


def _tables_of(process: Process) -> tuple[dict[int, Group], dict[int, Site]]:
    return (
        {
            event["number"]: Group(event["key"], event["label"], tuple(event["members"]))
            for event in process.of_kind("traced_group")
        },
        {
            event["number"]: Site(event["op"], event["dtype"], event["source"])
            for event in process.of_kind("site")
        },
    )


def _members_of(process: Process, trace: Trace, state: JobState) -> list[Member]:
    result = process.result
    store = next((event.get("store", "") for event in process.of_kind("launched")), "")
    joins = [(state.seconds(event), event["rank"]) for event in process.of_kind("joining")]
    joins[:1] = [(result.started_seconds or 0, joins[0][1] if joins else result.rank)]
    starts = [time for time, _ in joins]
    ends = [*starts[1:], math.inf if result.ended_seconds is None else result.ended_seconds]
    members = [
        Member(rank, result, start, end, store, gap=trace.gap)
        for (start, rank), end in zip(joins, ends, strict=True)
    ]

    def member_at(time: float) -> Member:
        return members[max(bisect.bisect_right(starts, time) - 1, 0)]

    for call in trace.calls:
        member_at(call.issued).calls.append(call)
    for step in trace.steps:
        member_at(step.time).steps.append(step)
    for incident in sorted(_incidents_of(process, state)):
        member_at(incident.time).incidents.append(incident)
    return members


def _incidents_of(process: Process, state: JobState) -> Iterator[Incident]:
    result = process.result
    for event in process.events:
        kind, time = event["event"], state.seconds(event)
        if kind == "exception":
            text = event["type"] + f": {event['message']}" * bool(event["message"])
            yield Incident(time, kind, text, event["source"])
        elif kind == "device_timeout":
            yield Incident(time, "timeout", "the device gave up on a collective")
        elif kind in ("device_failed", "comm_failed", "link_failed"):
            yield Incident(time, kind, event.get("message") or event["error"])
    for time_ns, kind, text in output.alarms_in(result.output_file) if result.output_file else []:
        yield Incident((time_ns - state.start_ns) / 1e9, kind, text)
    died = result.ended_seconds or 0
    for sent in process.signals:
        if sent.name == "SIGSTOP":
            yield Incident(sent.seconds, "stopped", sent.name)
        elif sent.name in _ENDING_SIGNALS and sent.sender in ("launcher", "pgsim"):
            yield Incident(sent.seconds, "dismissed", sent.name, sender=sent.sender)
        if sent.name == result.signal:
            died = min(died, sent.seconds)
    if result.signal and result.signal_sender not in ("launcher", "pgsim"):
        # To the job, a planned signal is like any other from outside.
        sender = "outside" if result.signal_sender == "fault" else result.signal_sender
        yield Incident(died, "signal", result.signal, sender=sender or "")
    elif result.exit_code:
        yield Incident(died, "exit", str(result.exit_code))
