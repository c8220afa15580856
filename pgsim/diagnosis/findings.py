"""What a diagnosis consists of."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from pgsim.base.words import counted
from pgsim.diagnosis.causes import UNKNOWN, Cause
from pgsim.record.calls import Call

T = TypeVar("T")


@dataclass(frozen=True)
class RankCall:
    """A call that each of `ranks` made from the same line."""

    ranks: list[int]
    op: str
    group: str
    seq: int | None
    arguments: str
    source: str


@dataclass(frozen=True)
class Wait:
    call: RankCall
    on: list[int]


@dataclass(frozen=True)
class Finding:
    cause: Cause
    summary: str
    culprits: list[int]
    seconds: float
    calls: list[RankCall] = field(default_factory=list)
    waits: list[Wait] = field(default_factory=list)
    attempt: int = 1
    stack: list[str] = field(default_factory=list)
    """Where an absent rank was while the others waited, the innermost frame first."""
    gist: str = ""
    """What it is, with no rank, count or time, where its cause and its calls do not say that."""


OUTGREW_THE_HOST = "unknown: pgsim stopped the job, as this machine's memory was running out"


@dataclass(frozen=True)
class Diagnosis:
    culprits: list[int] = field(default_factory=list)
    """The ranks behind the first cause. Empty if there is none, or it is not known."""
    summary: str = "unknown: the record is not whole"
    cause: Cause = UNKNOWN
    findings: list[Finding] = field(default_factory=list)
    confidence: str | None = None
    """For dumps: certain, likely or possible."""


def rank_calls(calls: Iterable[Call]) -> list[RankCall]:
    alike: dict[object, list[Call]] = {}
    for call in sorted(calls, key=lambda call: call.rank):
        alike.setdefault((call.group, call.site, call.position, _arguments(call)), []).append(call)
    return [
        RankCall(
            [call.rank for call in same],
            same[0].site.op,
            same[0].group.label if same[0].group and not same[0].is_on_host else "",
            None if same[0].is_on_host else same[0].seq or None,
            _arguments(same[0]),
            same[0].site.source,
        )
        for same in alike.values()
    ]


def _arguments(call: Call) -> str:
    role = {"send": "to", "recv": "from"}.get(call.site.op, "root")
    parts = [
        call.site.dtype and counted(call.count, f"{call.site.dtype} element"),
        call.reduction,
        call.peer is not None and f"{role} rank {call.peer}",
    ]
    return ", ".join(part for part in parts if part)


def describe(call: RankCall | Call, *, in_full: bool = False) -> str:
    """As in "all_reduce (default_pg, SeqNum=8) at train.py:52"."""
    call = rank_calls([call])[0] if isinstance(call, Call) else call
    parts = [call.group, call.seq and f"SeqNum={call.seq}", in_full and call.arguments]
    details = ", ".join(part for part in parts if part)
    return (f"{call.op} ({details})" if details else call.op) + at(call.source)


def at(source: str) -> str:
    return f" at {os.path.basename(source)}" if source else ""


def odd_ones(values: Mapping[int, T]) -> list[int]:
    """The ranks that differ from more than half. Empty if no value has that many."""
    sides: dict[T, list[int]] = {}
    for rank, value in values.items():
        sides.setdefault(value, []).append(rank)
    largest = max(sides.values(), key=len)
    return sorted(values.keys() - largest) if 2 * len(largest) > len(values) else []
