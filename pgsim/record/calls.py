"""A process's calls and steps. csrc/core/record/trace.h writes them."""

import struct
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from pgsim.record.file_header import CALLS, open_body

_RECORD = struct.Struct("qHHhhIiQIIqqqqQIHH")
_LAUNCHED, _FAILED, _REFUSED, _NON_FINITE, _HAS_FINGERPRINT, _IS_WEIGHTS, _ABORTED = (
    1 << n for n in range(7)
)
_CONNECTING = 1 << 7
_REDUCTIONS = ("sum", "avg", "product", "min", "max", "band", "bor", "bxor", "premul_sum")


@dataclass(frozen=True, slots=True)
class Group:
    key: str
    label: str
    members: tuple[int, ...] = field(hash=False)


class Site(NamedTuple):
    op: str
    dtype: str
    source: str


class Caller(NamedTuple):
    """What may differ between the ranks that make a call from one site."""

    site: Site
    device: int = -1
    is_second_thread: bool = False


UNKNOWN_SITE = Site("a direct call of the library", "", "")


class Stage(IntEnum):
    ABSENT = 0
    CALLED = 1
    QUEUED = 2
    HELD = 3
    """Its stream has got to it, but its peers have seen nothing of it."""
    ENTERED = 4


@dataclass(slots=True, eq=False)
class Call:
    """Times are seconds since the job started."""

    group: Group | None
    site: Site
    position: int
    """Among this rank's collectives on the group, or its transfers to or from `peer`."""
    issued: float
    started: float | None = None
    entered: float | None = None
    ended: float | None = None
    failed: bool = False
    launched: bool = True
    """False if no device was seen to take it, so that its end is not known either."""
    refused: bool = False
    peer: int | None = None
    """The global rank of the root, or of the other end."""
    reduction: str = ""
    count: int = 0
    seq: int = 0
    steps: int = 0
    """Optimizer steps before it."""
    skipped: float = 0
    """The idle time that the clock had skipped before it."""
    fingerprint: int | None = None
    gave_non_finite: bool = False
    aborted: bool = False
    """If so, its stream went on as if it had completed."""
    connecting: bool = False
    """Whether the library never finished connecting for it."""
    device: int = -1
    is_from_second_thread: bool = False
    rank: int = -1

    @property
    def is_transfer(self) -> bool:
        return self.site.op in ("send", "recv")

    @property
    def is_on_host(self) -> bool:
        """Whether it makes or destroys a group."""
        return self.site.op.endswith("_group")

    @property
    def succeeded(self) -> bool:
        return self.ended is not None and not self.failed

    @property
    def parties(self) -> tuple[int, ...]:
        if self.is_transfer:
            return () if self.peer is None else (self.rank, self.peer)
        return self.group.members if self.group else ()

    @property
    def meeting(self) -> Hashable | None:
        """The same for the calls of all ranks that belong together."""
        if not self.parties:
            return None
        if not self.is_transfer:
            return self.group, self.position
        return self.group, self.position, self.parties[:: 1 if self.site.op == "send" else -1]

    @property
    def signature(self) -> tuple[object, ...]:
        """What the ranks must agree on."""
        if self.is_transfer:
            return self.site.dtype, self.count
        return self.site.op, self.site.dtype, self.count, self.peer, self.reduction

    def stage_at(self, time: float) -> Stage:
        if self.issued > time:
            return Stage.ABSENT
        if self.entered is not None and self.entered <= time:
            return Stage.ENTERED
        if self.started is not None and self.started <= time:
            return Stage.HELD
        return Stage.QUEUED if self.launched else Stage.CALLED


class Step(NamedTuple):
    number: int
    time: float
    elements: int
    fingerprint: int | None


@dataclass
class Trace:
    calls: list[Call]
    steps: list[Step]
    gap: tuple[float, float] | None = None
    """The time between the first records and the last ones, if those between were overwritten."""


def read_trace(
    path: Path, groups: Mapping[int, Group], callers: Mapping[int, Caller], start_ns: int
) -> Trace:
    def seconds(time: int) -> float | None:
        return (time - start_ns) / 1e9 if time else None

    trace, last_serial, last_time = Trace([], []), 0, 0.0
    for record in sorted(_records_in(path)):
        serial, group_number, site_number, peer, reduction, seq, _, count, position = record[:9]
        steps, issued, started, entered, ended, digest, skipped, flags, unfinished = record[9:]
        time, group = (issued - start_ns) / 1e9, groups.get(group_number)
        if serial != last_serial + 1:
            trace.gap = last_time, time
        last_serial, last_time = serial, time
        fingerprint = digest if flags & _HAS_FINGERPRINT else None
        if flags & _IS_WEIGHTS:
            trace.steps.append(Step(position, time, count, fingerprint))
            continue
        caller = callers.get(site_number, Caller(UNKNOWN_SITE))
        call = Call(
            group,
            caller.site,
            position,
            time,
            seconds(started),
            seconds(entered),
            seconds(ended) if flags & _FAILED or not unfinished else None,
            failed=bool(flags & _FAILED),
            launched=bool(flags & _LAUNCHED),
            refused=bool(flags & _REFUSED),
            peer=group.members[peer] if group and 0 <= peer < len(group.members) else None,
            reduction=_REDUCTIONS[reduction] if 0 <= reduction < len(_REDUCTIONS) else "",
            count=count,
            seq=seq,
            steps=steps,
            skipped=skipped / 1000,
            fingerprint=fingerprint,
            gave_non_finite=bool(flags & _NON_FINITE),
            aborted=bool(flags & _ABORTED),
            connecting=bool(flags & _CONNECTING),
            device=caller.device,
            is_from_second_thread=caller.is_second_thread,
        )
        trace.calls.append(call)
    return trace


def _records_in(path: Path) -> Iterator[tuple[int, ...]]:
    with open_body(path, CALLS) as file:
        data = file.read()
    whole = data[: len(data) - len(data) % _RECORD.size]
    return (record for record in _RECORD.iter_unpack(whole) if record[0])
