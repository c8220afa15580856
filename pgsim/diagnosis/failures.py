"""Tells a rank that failed by itself from one that gave up on another."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from pgsim.base.words import first_line, named
from pgsim.diagnosis.causes import Cause
from pgsim.diagnosis.findings import Finding, at
from pgsim.record.calls import Call, Stage
from pgsim.record.history import Incident, IncidentKind, Member, Round

EXCEPTION = Cause("exception", is_direct=True)
SIGNAL = Cause("signal", is_direct=True)
EXIT = Cause("exit", is_direct=True)
PREEMPTED = Cause("preempted", is_direct=True)
DEVICE_ERROR = Cause("device_error", is_direct=True)
STUCK_WATCHDOG = Cause("stuck_watchdog", is_direct=True)
LINK = Cause("link", is_direct=True, bug="a link fails")
# Whatever else a rank was doing, these are its own.
_BREAKDOWNS: dict[IncidentKind, Cause] = {
    "device_failed": DEVICE_ERROR,
    "comm_failed": Cause("comm_error", is_direct=True),
    "stuck_watchdog": STUCK_WATCHDOG,
}
_CAUSES: dict[IncidentKind, Cause] = {
    **_BREAKDOWNS,
    "exception": EXCEPTION,
    "signal": SIGNAL,
    "exit": EXIT,
}


# No load on the machine explains a wait this long.
LONG_WAIT_SECONDS = 30
# An error that comes sooner is about the call's arguments, and not about the wait.
SHORTEST_WAIT_SECONDS = 1
_TOGETHER_SECONDS = 5
# A launcher learns of a death only when it next looks.
_SECONDS_TO_SEE_A_DEATH = 1
# Gloo wakes the thread that waits for a call before the callback that records the call's end.
_SECONDS_TO_RECORD_A_FAILURE = 1
_CONSEQUENCES = (
    *("timeout", "dump_signal", "watchdog_error", "link_failed", "peer_lost", "stale_id"),
    *("dismissed", "preempted"),
)
_NO_ALARMS = ("stopped", "stale_signal")


class OwnFailure(NamedTuple):
    incident: Incident
    ranks: list[int]

    @property
    def finding(self) -> Finding:
        cause, summary = _CAUSES[self.incident.kind], describe_incident(*self)
        return Finding(cause, summary, self.ranks, self.incident.time, gist=_gist_of(self.incident))


def first_alarm(round_: Round) -> float | None:
    """When any rank first failed, gave up or was told to stop."""
    return min(alarms(round_), default=None)


def alarms(round_: Round) -> Iterator[float]:
    for member in round_.members.values():
        yield from (i.time for i in member.incidents if i.kind not in _NO_ALARMS)
        yield from (call.ended or 0 for call in member.calls if _was_given_up(call, round_))


def own_failure(round_: Round) -> OwnFailure | None:
    """The first, with those that came together with it."""
    failures = [
        (first, member.rank)
        for member in round_.members.values()
        if (first := first_incident(member)) and not _is_consequence(first, member, round_)
    ]
    if not failures:
        return None
    first, _ = min(failures)
    alike = [
        (incident, rank)
        for incident, rank in failures
        if incident._replace(time=first.time, hosts=first.hosts) == first
        and incident.time - first.time < _TOGETHER_SECONDS
    ]
    hosts = tuple(sorted({host for incident, _ in alike for host in incident.hosts}))
    return OwnFailure(first._replace(hosts=hosts), sorted(rank for _, rank in alike))


def breakdowns(round_: Round, counts: Callable[[int, Incident], bool]) -> list[Finding]:
    """One for each sort, with all the ranks on which it was the first thing to go wrong."""
    alike: dict[IncidentKind, OwnFailure] = {}
    for rank, member in sorted(round_.members.items()):
        if (first := first_incident(member)) and first.kind in _BREAKDOWNS and counts(rank, first):
            alike.setdefault(first.kind, OwnFailure(first, [])).ranks.append(rank)
    return [failure.finding for failure in alike.values()]


def preemption(round_: Round, alarm: float) -> Finding | None:
    """If a scheduler's notice came first, and a rank then failed. No rank is to blame for it."""
    notices = round_.incidents("preempted")
    members = round_.members.values()
    if not notices or notices[0][0].time > alarm or not any(m.process.has_failed for m in members):
        return None
    first, ranks = notices[0][0], sorted({member.rank for _, member in notices})
    summary = describe_incident(first, ranks)
    if killed := {member.rank for notice, member in notices if notice.text == "SIGKILL"}:
        summary += f", and the grace ran out for {named(killed)}"
    return Finding(PREEMPTED, summary, [], first.time)


def first_incident(member: Member) -> Incident | None:
    return next((i for i in member.incidents if i.kind not in _NO_ALARMS), None)


def describe_incident(incident: Incident, ranks: list[int]) -> str:
    if incident.hosts:
        return f"{named(incident.hosts, 'host')} went down, and {named(ranks)} with it"
    return _describe(incident, named(ranks), "were" if len(ranks) > 1 else "was")


def _gist_of(incident: Incident) -> str:
    if incident.kind == "exception":
        return f"a rank raises{at(incident.source) or ' ' + incident.type}"
    return "a host goes down" if incident.hosts else _describe(incident, "a rank", "was")


def _describe(incident: Incident, who: str, was: str) -> str:
    text = first_line(incident.text)
    sender = "the launcher" if incident.sender == "launcher" else incident.sender
    return {
        "exception": f"{who} raised {text}{at(incident.source)}",
        "signal": f"{who} {was} ended by {text}",
        "exit": f"{who} exited with {text}",
        "stopped": f"{who} {was} stopped by {text}",
        "dismissed": f"{who} got {text} from {sender}",
        "preempted": f"{who} {was} pre-empted with {text}",
        "device_failed": f"the device of {who} failed with {text}",
        "comm_failed": f"a communicator of {who} failed: {text}",
        "stuck_watchdog": f"the watchdog of {who} stopped",
        "dump_signal": f"{who} {was} told to dump, as a peer had failed",
        "stale_signal": f"{who} found the dump signal of an earlier attempt in the store",
        "stale_id": f"{who} found the communicator id of an earlier attempt in the store",
        "peer_lost": f"{who} lost a peer: {text}",
    }.get(incident.kind, f"{who} gave up: {text}")


def _is_consequence(incident: Incident, member: Member, round_: Round) -> bool:
    """Only if the record shows that the rank's call or its watchdog failed first."""
    if incident.kind in _CONSEQUENCES:
        return True
    if incident.kind in _BREAKDOWNS or incident.sender == "outside":
        return False
    if incident.origin in ("store", "interrupt"):
        return True
    if incident.text == "SIGABRT" and any(i.kind == "stale_signal" for i in member.incidents):
        return True
    calls = [call for call in member.calls if call.issued <= incident.time]
    for call in calls:
        if call.ended is not None and call.ended <= incident.time:
            is_its_error = incident.origin == "wait" and call is calls[-1] and not call.refused
            if _was_given_up(call, round_) or (call.failed and is_its_error):
                return True
        elif incident.kind == "exception" and _was_failing(call, incident.time):
            return True
        elif call.launched or call is calls[-1]:
            if incident.origin == "wait":
                return True
            # What ends a rank after so long a wait is taken for a watchdog of the job's own.
            is_waiting = call.launched or _lacks_a_party(call, round_, incident.time)
            is_long = incident.time - call.issued >= LONG_WAIT_SECONDS
            if incident.origin == "deadline" and is_waiting and is_long:
                return True
    return False


def _was_failing(call: Call, time: float) -> bool:
    """An abort does not count, as a rank may abort its calls because of its own exception."""
    if not call.failed or call.aborted or call.ended is None:
        return False
    return call.stage_at(time) is Stage.ENTERED and call.ended - time < _SECONDS_TO_RECORD_A_FAILURE


def _was_given_up(call: Call, round_: Round) -> bool:
    """A call that never reached a device may just have had wrong arguments."""
    if not call.failed or call.ended is None:
        return False
    waited = call.ended - call.issued
    if not (call.refused or call.is_on_host or call.site.op == "monitored_barrier"):
        return True
    if waited >= LONG_WAIT_SECONDS:
        return True
    if waited >= SHORTEST_WAIT_SECONDS and _lacks_a_party(call, round_, call.ended):
        return True
    peers = (round_.members.get(rank) for rank in call.parties if rank != call.rank)
    ends = (first_incident(peer) for peer in peers if peer)
    return any(
        end and end.kind in ("signal", "exit") and end.time < call.ended + _SECONDS_TO_SEE_A_DEATH
        for end in ends
    )


def _lacks_a_party(call: Call, round_: Round, time: float) -> bool:
    meeting = round_.meetings.get(call.meeting, {})
    peers = (meeting.get(rank) for rank in call.parties if rank != call.rank)
    return not call.parties or any(peer is None or peer.issued > time for peer in peers)
