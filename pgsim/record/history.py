"""Puts the ranks' records side by side, in rounds: the ranks that joined one default group."""

import bisect
import contextlib
import functools
import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pgsim.job.folder import RunFolder
from pgsim.job.ranks import Process, RankResult, rank_processes
from pgsim.job.state import JobState
from pgsim.record import output
from pgsim.record.calls import Call, Caller, Group, Site, Step, Trace, read_trace

_ENDING_SIGNALS = {"SIGTERM", "SIGKILL", "SIGINT", "SIGHUP"}


Origin = Literal["own", "deadline", "wait", "store", "interrupt"]
"""Where an exception came from: the rank's own work, a time limit that may be about anything, a
wait for a call, a wait for the store, or Ctrl-C."""


class Incident(NamedTuple):
    """`kind` is exception, signal, exit, stopped, dismissed, timeout, dump_signal, stuck_watchdog,
    watchdog_error, device_failed, comm_failed, link_failed, peer_lost, stale_id or stale_signal.
    A rank is dismissed by its launcher or by pgsim.
    """

    time: float
    kind: str
    text: str
    source: str = ""
    sender: str = ""
    origin: Origin = "deadline"
    hosts: tuple[int, ...] = ()
    """Those whose death this is."""


class WeightsUse(NamedTuple):
    """What became of the weights of the last optimizer step, after some call had failed."""

    time: float
    how: str
    """saved, trained on, finished with or reloaded."""
    fingerprint: int | None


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
    stacks: list[tuple[float, str]] = field(default_factory=list)
    """Of its Python threads, at times when the job made no progress."""
    replicas: dict[int, str] = field(default_factory=dict)
    """By the number of an optimizer's elements, a key that its replicas on other ranks share."""
    weights_uses: list[WeightsUse] = field(default_factory=list)

    @property
    def is_last_of_its_process(self) -> bool:
        return self.end in (self.process.ended_seconds, math.inf)

    def would_show_a_call_at(self, time: float) -> bool:
        return self.gap is None or time >= self.gap[1]

    def has_finished(self, time: float) -> bool:
        """Whether it had left the job of its own accord by then."""
        is_leaving = any(
            c.site.op == "destroy_process_group" and c.issued <= time for c in self.calls
        )
        return is_leaving or (self.process.exit_code == 0 and self.end <= time)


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
        """Those of `kinds`, or else all, in order."""
        members = self.members.values()
        found = [(i, m) for m in members for i in m.incidents if i.kind in kinds or not kinds]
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
    rounds = rounds_of(members)
    mark_what_the_store_kept(rounds)
    return History(rounds, end)


def mark_what_the_store_kept(rounds: list[Round]) -> None:
    """A store that outlives an attempt hands the next one its communicator ids and dump signal."""
    earlier_processes: set[str] = set()
    was_signalled = False
    for round_ in rounds:
        incidents = round_.incidents()
        is_healthy = True
        for incident, member in incidents:
            kind = incident.kind
            if kind == "dump_signal" and is_healthy and was_signalled:
                kind = "stale_signal"
            elif kind == "peer_lost" and incident.sender in earlier_processes:
                kind = "stale_id"
            is_healthy &= kind == "stale_signal"
            member.incidents[member.incidents.index(incident)] = incident._replace(kind=kind)
        was_signalled |= not is_healthy
        earlier_processes |= {f"process {m.process.pid}" for m in round_.members.values()}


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


def _tables_of(process: Process) -> tuple[dict[int, Group], dict[int, Caller]]:
    return (
        {
            event["number"]: Group(event["key"], event["label"], tuple(event["members"]))
            for event in process.of_kind("traced_group")
        },
        {
            event["number"]: Caller(
                Site(event["op"], event["dtype"], event["source"]),
                event.get("device", -1),
                event.get("second_thread", False),
            )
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
    for event in process.events:
        time = state.seconds(event)
        if event["event"] == "stack":
            member_at(time).stacks.append((time, event["text"]))
        elif event["event"] == "weights_used":
            member_at(time).weights_uses.append(
                WeightsUse(time, event["how"], event["fingerprint"])
            )
        elif event["event"] == "replica":
            member_at(time).replicas[event["elements"]] = event["key"]
    return members


def _incidents_of(process: Process, state: JobState) -> Iterator[Incident]:
    result = process.result
    for event in process.events:
        kind, time = event["event"], state.seconds(event)
        if kind == "exception":
            text = event["type"] + f": {event['message']}" * bool(event["message"])
            yield Incident(
                time, kind, text, event["source"], origin=event.get("origin", "deadline")
            )
        elif kind == "device_timeout":
            yield Incident(time, "timeout", "the device gave up on a collective")
        elif kind == "device_failed":
            detail = f" in {event['detail']}" if event.get("detail") else ""
            yield Incident(time, kind, event["error"] + detail)
        elif kind in ("comm_failed", "link_failed", "peer_lost"):
            yield Incident(time, kind, event["message"])
        elif kind == "id_refused":
            text = "the creator of its communicator was gone"
            yield Incident(time, "peer_lost", text, sender=f"process {event['creator']}")
    for time_ns, kind, text in output.alarms_in(result.output_file) if result.output_file else []:
        yield Incident((time_ns - state.start_ns) / 1e9, kind, text)
    died, hosts = result.ended_seconds or 0, tuple[int, ...]()
    for sent in process.signals:
        if sent.name == "SIGSTOP":
            yield Incident(sent.seconds, "stopped", sent.name)
        elif sent.name in _ENDING_SIGNALS and sent.sender in ("launcher", "pgsim"):
            yield Incident(sent.seconds, "dismissed", sent.name, sender=sent.sender)
        if sent.name == result.signal:
            died = min(died, sent.seconds)
            if sent.takes_host:
                hosts = tuple(event["host"] for event in process.of_kind("placed")[-1:])
    if result.signal and result.signal_sender not in ("launcher", "pgsim"):
        # To the job, a planned signal is like any other from outside.
        sender = "outside" if result.signal_sender == "fault" else result.signal_sender
        yield Incident(died, "signal", result.signal, sender=sender or "", hosts=hosts)
    elif result.exit_code:
        yield Incident(died, "exit", str(result.exit_code))
