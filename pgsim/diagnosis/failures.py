"""Tells a rank that failed by itself from one that gave up on another."""

import re
from collections.abc import Iterator

from pgsim.diagnosis.findings import Finding, at
from pgsim.record.calls import Call
from pgsim.record.history import Incident, Member, Round
from pgsim.words import first_line, named

# No load on the machine explains a wait this long.
LONG_WAIT_SECONDS = 30
_TOGETHER_SECONDS = 5
_GAVE_UP = re.compile(
    r"timed? ?out|connection (closed|reset|refused)|broken pipe|remote process|was aborted"
    r"|force stop|suspect remote|^dist(network|store)error|^keyboardinterrupt",
    re.IGNORECASE,
)
# Their text may well quote a name such as "timeout".
_MISTAKES = ("AttributeError", "ImportError", "KeyError", "NameError", "TypeError", "ValueError")
_CAUSES = {
    "device_failed": "device_error",
    "comm_failed": "comm_error",
    "stuck_watchdog": "stuck_watchdog",
}


def first_alarm(round_: Round) -> float | None:
    """When any rank first failed, gave up or was told to stop."""
    return min(alarms(round_), default=None)


def alarms(round_: Round) -> Iterator[float]:
    for member in round_.members.values():
        yield from (incident.time for incident in member.incidents if incident.kind != "stopped")
        yield from (call.ended for call in member.calls if call.ended and _was_given_up(call))


def own_failure(round_: Round) -> Finding | None:
    """The first, with those that came together with it."""
    failures = []
    for member in round_.members.values():
        first = next(
            (incident for incident in member.incidents if incident.kind != "stopped"), None
        )
        if first and not _is_consequence(first, member):
            failures.append((first, member.rank))
    if not failures:
        return None
    first, _ = min(failures)
    ranks = sorted(
        rank
        for incident, rank in failures
        if incident[1:] == first[1:] and incident.time - first.time < _TOGETHER_SECONDS
    )
    cause = _CAUSES.get(first.kind, first.kind)
    return Finding(cause, describe_incident(first, ranks), ranks, first.time)


def describe_incident(incident: Incident, ranks: list[int]) -> str:
    who, text = named(ranks), first_line(incident.text)
    sender = "the launcher" if incident.sender == "launcher" else incident.sender
    was = "were" if len(ranks) > 1 else "was"
    return {
        "exception": f"{who} raised {text}{at(incident.source)}",
        "signal": f"{who} {was} ended by {text}",
        "exit": f"{who} exited with {text}",
        "stopped": f"{who} {was} stopped by {text}",
        "dismissed": f"{who} got {text} from {sender}",
        "device_failed": f"the device of {who} failed with {text}",
        "comm_failed": f"a communicator of {who} failed: {text}",
        "stuck_watchdog": f"the watchdog of {who} stopped",
    }.get(incident.kind, f"{who} gave up: {text}")


def _was_given_up(call: Call) -> bool:
    if call.refused or call.is_on_host:
        return call.failed and (call.ended or 0) - call.issued >= LONG_WAIT_SECONDS
    return call.failed


def _is_consequence(incident: Incident, member: Member) -> bool:
    if incident.kind in ("timeout", "link_failed", "dismissed"):
        return True
    if incident.kind in _CAUSES or incident.sender == "outside":
        return False
    is_mistake = incident.text.startswith(_MISTAKES)
    if incident.kind == "exception" and not is_mistake and _GAVE_UP.search(incident.text):
        return True
    # A backend that meets an error in a call aborts, however short the wait.
    patience = 0 if incident.text == "SIGABRT" else LONG_WAIT_SECONDS
    for call in member.calls:
        ended = call.ended if call.ended is not None and call.ended <= incident.time else None
        if ended is not None and _was_given_up(call):
            return True
        is_open = ended is None and (call.launched or call is member.calls[-1])
        if is_open and incident.time - call.issued >= patience:
            return True
    return False
