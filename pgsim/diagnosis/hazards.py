"""Finds what may deadlock on hardware, though it need not. These are notes, and fail no run."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pgsim.diagnosis.findings import at
from pgsim.record.calls import Call, Group
from pgsim.record.history import History, Member, Round

_MOST_NOTES = 3


class FirstLaunch(NamedTuple):
    """A process ran an operator for the first time while one of its calls was on the device."""

    pid: int
    time: float
    op: str


def hazards_in(history: History, launches: list[FirstLaunch]) -> list[str]:
    """One for each pair of source lines."""
    notes: dict[frozenset[object], str] = {}
    for round_ in history.rounds:
        for calls, note in (*_opposite_orders(round_), *_loads_beside_a_wait(round_, launches)):
            notes.setdefault(frozenset(call.site for call in calls), note)
    return list(notes.values())[:_MOST_NOTES]


_Hazard = tuple[Iterable[Call], str]


def _describe(call: Call) -> str:
    return (
        f"{call.site.op} on {call.group.label if call.group else 'a group'}{at(call.site.source)}"
    )


def _note_on_order(first: Call, second: Call, peer: int) -> str:
    return (
        f"rank {first.rank} called {_describe(first)} before {_describe(second)}, and rank {peer} "
        "called them the other way round. On hardware that may deadlock: give all ranks one order"
    )


def _note_on_loading(op: str, pending: Call, needed: Call) -> str:
    return (
        f"rank {pending.rank} ran {op} for the first time while {_describe(pending)} waited for a "
        f"peer, which first needed its later {_describe(needed)}. Loading a kernel may wait for "
        "those that are running, so on hardware that may deadlock: set CUDA_MODULE_LOADING=EAGER"
    )


def _is_on_a_device(call: Call) -> bool:
    return call.launched and call.device >= 0 and call.group is not None and not call.is_on_host


def _opposite_orders(round_: Round) -> Iterator[_Hazard]:
    """Each rank is compared with the lowest one that shares both groups."""
    lowest_in_both: dict[tuple[Group, Group], int] = {}
    for member in round_.members.values():
        latest: dict[Group, Call] = {}
        for second in member.calls:
            if not _is_on_a_device(second) or second.is_transfer or second.group is None:
                continue
            for group, first in latest.items():
                if (pair := (group, second.group)) not in lowest_in_both:
                    lowest_in_both[pair] = min(
                        {*group.members} & {*second.group.members}, default=0
                    )
                if (peer := lowest_in_both[pair]) == member.rank or group == second.group:
                    continue
                one, other = (round_.meetings.get(c.meeting, {}).get(peer) for c in (first, second))
                if one and other and other.issued < one.issued:
                    yield (first, second), _note_on_order(first, second, peer)
                    break
            latest[second.group] = second


def _loads_beside_a_wait(round_: Round, launches: list[FirstLaunch]) -> Iterator[_Hazard]:
    members = {member.process.pid: member for member in round_.members.values()}
    for launch in launches:
        if (member := members.get(launch.pid)) is None:
            continue
        for pending in member.calls:
            if pending.issued > launch.time:
                break
            is_waiting = _is_on_a_device(pending) and (pending.ended or math.inf) > launch.time
            if is_waiting and (needed := _awaited_first(round_, member, pending, launch.time)):
                yield (pending, needed), _note_on_loading(launch.op, pending, needed)


def _awaited_first(round_: Round, member: Member, pending: Call, since: float) -> Call | None:
    """A call made after `since` that a peer had to finish before it joined `pending`."""
    joined = round_.meetings.get(pending.meeting, {})
    meanwhile = (c for c in member.calls if since < c.issued <= (pending.ended or math.inf))
    for later in meanwhile:
        for peer, theirs in round_.meetings.get(later.meeting, {}).items():
            # A small send ends without its receiver.
            if peer == member.rank or peer not in joined or theirs.site.op == "send":
                continue
            has_waited = (theirs.ended or math.inf) <= (joined[peer].entered or 0)
            if theirs.issued < joined[peer].issued and has_waited:
                return later
    return None
