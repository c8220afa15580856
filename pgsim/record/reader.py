"""Reads the history of a simulated job from its run's folder."""

import bisect
import contextlib
import functools
import math
from collections.abc import Iterator

from pgsim.record import events
from pgsim.record.alarms import alarms_in
from pgsim.record.calls import Caller, Group, Site, Trace, read_trace
from pgsim.record.counters import Count
from pgsim.record.files import read_file_uses
from pgsim.record.folder import RunFolder
from pgsim.record.history import (
    History,
    Incident,
    Member,
    WeightsUse,
    mark_what_the_store_kept,
    rounds_of,
)
from pgsim.record.processes import Process, rank_processes, signal_name
from pgsim.record.state import JobState

_ENDING_SIGNALS = {"SIGTERM", "SIGKILL", "SIGINT", "SIGHUP"}
_SECONDS_FOR_A_WATCHDOG_TO_STOP = 60


def read_history(folder: RunFolder, state: JobState, end: float) -> History:
    # A later process may have taken a trace's file.
    owners = {event.file: event for event in state.all(events.Trace)}
    members = []
    for process in rank_processes(state, folder):
        trace = Trace([], [])
        for event in process.all(events.Trace):
            trace.gap = (0, math.inf)
            if owners[event.file] is event:
                with contextlib.suppress(OSError):
                    path = folder.job / event.file
                    trace = read_trace(path, *_tables_of(process), state.start_ns)
        members += _members_of(process, trace, state, end)
    files = read_file_uses(state)
    for member in members:
        if uses := files.get(member.process.pid):
            member.files = uses.between(member.start, member.end)
    rounds = rounds_of(members)
    mark_what_the_store_kept(rounds)
    return History(rounds, end)


@functools.lru_cache(maxsize=1024)
def _range_of(*span: int) -> tuple[int, ...]:
    """All ranks share one, so that comparing their groups takes no time."""
    return tuple(range(*span))


def _tables_of(process: Process) -> tuple[dict[int, Group], dict[int, Caller]]:
    groups = {
        event.number: Group(
            event.key, event.label, _range_of(*event.span) if event.span else tuple(event.members)
        )
        for event in process.all(events.TracedGroup)
    }
    callers = {
        event.number: Caller(
            Site(event.op, event.dtype, event.source), event.device, event.second_thread
        )
        for event in process.all(events.Site)
    }
    return groups, callers


def _members_of(process: Process, trace: Trace, state: JobState, end: float) -> list[Member]:
    result = process.result
    store = next((event.store for event in process.all(events.Launched)), "")
    joins = [(state.seconds(event), event.rank) for event in process.all(events.Joining)]
    joins[:1] = [(result.started_seconds or 0, joins[0][1] if joins else result.rank)]
    starts = [time for time, _ in joins]
    ends = [*starts[1:], math.inf if result.ended_seconds is None else result.ended_seconds]
    members = [
        Member(rank, result, start, until, store, gap=trace.gap)
        for (start, rank), until in zip(joins, ends, strict=True)
    ]

    def member_at(time: float) -> Member:
        return members[max(bisect.bisect_right(starts, time) - 1, 0)]

    for call in trace.calls:
        member_at(call.issued).calls.append(call)
    for step in trace.steps:
        member_at(step.time).steps.append(step)
    for incident in sorted(_incidents_of(process, state, end)):
        member_at(incident.time).incidents.append(incident)
    for event in process.events:
        time = state.seconds(event)
        match event:
            case events.Stack():
                member_at(time).stacks.append((time, event.text))
            case events.WeightsUsed():
                member_at(time).weights_uses.append(WeightsUse(time, event.how, event.fingerprint))
            case events.Replica():
                member_at(time).replicas[event.elements] = event.key
    return members


def _incident_in(event: events.Event, time: float) -> Incident | None:
    match event:
        case events.Raised():
            text = f"{event.type}: {event.message}" if event.message else event.type
            return Incident(
                time, "exception", text, event.source, origin=event.origin, type=event.type
            )
        case events.DeviceTimeout():
            return Incident(time, "timeout", "the device gave up on a collective")
        case events.DeviceFailed():
            text = f"{event.error} in {event.detail}" if event.detail else event.error
            return Incident(time, "device_failed", text)
        case events.CommFailed():
            return Incident(time, "comm_failed", event.message)
        case events.LinkFailed():
            return Incident(time, "link_failed", event.message)
        case events.PeerLost():
            return Incident(time, "peer_lost", event.message)
        case events.IdRefused():
            text = "the creator of its communicator was gone"
            return Incident(time, "peer_lost", text, sender=f"process {event.creator}")
    return None


def _notices_through_launcher(process: Process, state: JobState) -> Iterator[Incident]:
    """A notice to a launcher is one to its ranks, whatever it then does to them."""
    start, end = process.result.started_seconds or 0, process.result.ended_seconds or math.inf
    for sent in state.all(events.Signal) if state.schedulers else ():
        is_notice = sent.pid in state.schedulers and sent.target in process.lineage.ancestors
        if is_notice and start <= state.seconds(sent) <= end:
            yield Incident(state.seconds(sent), "preempted", signal_name(sent.signal))


def _incidents_of(process: Process, state: JobState, end: float) -> Iterator[Incident]:
    result = process.result
    yield from filter(None, (_incident_in(e, state.seconds(e)) for e in process.events))
    for time_ns, kind, text in alarms_in(result.output_file) if result.output_file else []:
        yield Incident((time_ns - state.start_ns) / 1e9, kind, text)
    if since_ns := state.counters.get(Count.AWAITS_WATCHDOG, process.pid):
        since = (since_ns - state.start_ns) / 1e9
        if (result.ended_seconds or end) - since > _SECONDS_FOR_A_WATCHDOG_TO_STOP:
            yield Incident(since, "stuck_watchdog", "")
    yield from _notices_through_launcher(process, state)
    died, hosts = result.ended_seconds or 0, tuple[int, ...]()
    for sent in process.signals:
        if sent.sender == "scheduler":
            yield Incident(sent.seconds, "preempted", sent.name)
        elif sent.name == "SIGSTOP":
            yield Incident(sent.seconds, "stopped", sent.name)
        elif sent.name in _ENDING_SIGNALS and sent.sender in ("launcher", "pgsim"):
            yield Incident(sent.seconds, "dismissed", sent.name, sender=sent.sender)
        if sent.name == result.signal:
            died = min(died, sent.seconds)
            if sent.takes_host:
                hosts = tuple(event.host for event in process.all(events.Placed)[-1:])
    if result.signal and result.signal_sender not in ("launcher", "pgsim", "scheduler"):
        # To the job, a planned signal is like any other from outside.
        sender = "outside" if result.signal_sender == "fault" else result.signal_sender
        yield Incident(died, "signal", result.signal, sender=sender or "", hosts=hosts)
    elif result.exit_code:
        yield Incident(died, "exit", str(result.exit_code))
