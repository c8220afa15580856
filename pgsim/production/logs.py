"""The watchdog's lines in a real job's logs."""

import mmap
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pgsim.record.alarms import ALARMS
from pgsim.record.history import IncidentKind

_LONGEST_LINE = 2000
_ANY_ALARM = re.compile("|".join(f"(?P<{k}>{start})" for k, start in ALARMS.items()).encode())
# The number after "Rank" counts within its group, so it is only good for the default one.
_GLOBAL_RANK = re.compile(r"\[rank(\d{1,9})\]|\(default_pg\) Rank (\d{1,9})\]")
_DEVICE_ERROR = re.compile(r"(CUDA|NPU|ACL) error: .*")


class Alarm(NamedTuple):
    rank: int
    kind: IncidentKind
    text: str
    line: str


def alarms_in_log(path: Path) -> Iterator[Alarm]:
    """The first of each kind for each rank."""
    if not path.stat().st_size:
        return
    seen = set()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as log:
        for found in _ANY_ALARM.finditer(log):
            before = log[max(found.start() - _LONGEST_LINE, 0) : found.start()].rpartition(b"\n")[2]
            after = log[found.start() : found.start() + _LONGEST_LINE].partition(b"\n")[0]
            start, text = (part.decode(errors="replace").strip("\r") for part in (before, after))
            kind = next(kind for kind in ALARMS if kind == found.lastgroup)
            line = start + text
            if kind == "watchdog_error" and (error := _DEVICE_ERROR.search(text)):
                kind, text = "device_failed", error[0]
            if ranks := _GLOBAL_RANK.findall(start):
                rank = int("".join(ranks[-1]))
                if (rank, kind) not in seen:
                    seen.add((rank, kind))
                    yield Alarm(rank, kind, text[:300], line)
