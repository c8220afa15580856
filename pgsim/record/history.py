"""Puts the ranks' records side by side, in rounds: the ranks that joined one default group."""

import functools
import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pgsim.record.calls import Call, Step
from pgsim.record.events import Origin
from pgsim.record.files import FileUses
from pgsim.record.processes import RankResult

IncidentKind = Literal[
    "exception",
    "signal",
    "exit",
    "stopped",
    "dismissed",
    "preempted",
    "timeout",
    "dump_signal",
    "stuck_watchdog",
    "watchdog_error",
    "device_failed",
    "comm_failed",
    "link_failed",
    "peer_lost",
    "stale_id",
    "stale_signal",
]
"""A rank is dismissed by its launcher or by pgsim."""


class Incident(NamedTuple):
    time: float
    kind: IncidentKind
    text: str
    source: str = ""
    sender: str = ""
    origin: Origin = "deadline"
    hosts: tuple[int, ...] = ()
    """Those whose death this is."""
    type: str = ""
    """Of an exception."""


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
    files: FileUses = field(default_factory=FileUses)
    first_unseen: Call | None = None
    """The first call whose end its watchdog missed, though its peers show that it ended."""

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
    is_from_dumps: bool = False
    undumped: list[int] = field(default_factory=list)
    """The ranks that such a round has no dump of."""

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

    def incidents(self, *kinds: IncidentKind) -> list[tuple[Incident, Member]]:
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
