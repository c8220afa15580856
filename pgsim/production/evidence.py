"""Finds the dumps and the logs in a folder, and whose each is."""

import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from pgsim.base.errors import UsageError
from pgsim.base.words import named
from pgsim.production.dump import NEWEST_VERSION, Dump
from pgsim.production.logs import Alarm, alarms_in_log
from pgsim.production.reading import read_dumps
from pgsim.record.folder import RunFolder

MAX_RANKS = 1 << 17
_MAX_FILES = 1 << 18
_MAX_LISTED = 4
_LOG_NAME = re.compile(r"\.(log|out|err|txt)(\.\d+)?$|^std(out|err)", re.IGNORECASE)
_DUMP_WORD = re.compile("dump|trace|rank", re.IGNORECASE)
# What a copy or a download adds may follow the rank.
_NUMBERED = re.compile(r"(\d{1,9})( ?\(\d+\)| - Copy| copy( \d+)?)?(\.[a-z]\w*)*~?$", re.IGNORECASE)
_OTHER_FILE = re.compile(r"(_py_traceback|\.(py|pyc|sh|md|html|yaml|toml|pt|safetensors))$")


@dataclass
class Evidence:
    dumps: dict[int, Dump] = field(default_factory=dict)
    alarms: list[Alarm] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What could not be used, and why."""

    @functools.cached_property
    def world_size(self) -> int:
        lists = {members_of(g.ranks) for dump in self.dumps.values() for g in dump.groups.values()}
        seen = [*self.dumps, *(alarm.rank for alarm in self.alarms), *map(max, filter(None, lists))]
        return max(seen) + 1

    @property
    def undumped(self) -> list[int]:
        return [rank for rank in range(self.world_size) if rank not in self.dumps]


def members_of(ranks: str | list[int]) -> tuple[int, ...]:
    """Empty if they are not given, as for some default groups."""
    return _members_in(ranks if isinstance(ranks, str) else str(ranks))


@functools.lru_cache(maxsize=1 << 14)
def _members_in(text: str) -> tuple[int, ...]:
    try:
        members = msgspec.json.decode(text, type=tuple[int, ...])
    except msgspec.DecodeError:
        return ()
    return members if all(0 <= rank < MAX_RANKS for rank in members) else ()


def gather(source: Path) -> Evidence:
    if not source.exists():
        raise UsageError(f"{str(source)!r} does not exist; expected a folder of dumps")
    root = source if source.is_dir() else source.parent
    files = sorted(_files_under(source)) if source.is_dir() else [source]
    logs = {path for path in files if _LOG_NAME.search(path.name)}
    candidates = [p for p in files if p not in logs and _may_be_a_dump(p.name)]
    evidence, unplaced = Evidence(), []

    def note(path: Path, flaw: str) -> None:
        evidence.notes.append(f"{str(path.relative_to(root))!r} {flaw}")

    # Of two for one rank, the later is of the last attempt.
    candidates.sort(key=lambda path: -path.stat().st_mtime_ns)
    for path, dump in read_dumps(candidates).items():
        if isinstance(dump, str):
            note(path, dump)
        elif (rank := _rank_of(path.name, dump)) is None:
            unplaced.append((path, dump))
        elif evidence.dumps.setdefault(rank, dump) is not dump:
            note(path, f"is left out, as rank {rank} has a later dump")
    for path, dump in unplaced:
        if len(free := (_possible_ranks(dump) or set()) - evidence.dumps.keys()) == 1:
            evidence.dumps[rank := free.pop()] = dump
            note(path, f"does not end with its rank, and can only be that of rank {rank}")
        else:
            note(path, "is left out, as its name does not end with its rank")
    for path in sorted(logs):
        try:
            evidence.alarms += (alarm for alarm in alarms_in_log(path) if alarm.rank < MAX_RANKS)
        except OSError as error:
            note(path, f"cannot be read: {error.strerror}")
    evidence.notes.sort()
    if not evidence.dumps and not evidence.alarms:
        flaws = "".join(f"; {flaw}" for flaw in evidence.notes[:_MAX_LISTED])
        raise UsageError(
            f"{str(source)!r} holds no flight recorder dump that can be read{flaws}; expected "
            "pickle or JSON files whose names end with their ranks, such as nccl_trace_rank_0"
        )
    evidence.notes[:0] = _notes_on_the_whole(evidence)
    return evidence


def _notes_on_the_whole(evidence: Evidence) -> Iterator[str]:
    if evidence.undumped:
        yield f"there is no usable dump of {named(evidence.undumped)}"
    if newer := {r: d.version for r, d in evidence.dumps.items() if d.version > NEWEST_VERSION}:
        major, minor = max(newer.values())
        yield (
            f"the format {major}.{minor}, of {named(newer)}, is newer than this pgsim; the fields "
            "that it knows are used"
        )
    if evidence.dumps and not any(dump.entries for dump in evidence.dumps.values()):
        yield "the dumps hold no call; set TORCH_FR_BUFFER_SIZE=2000 in the job"


def _files_under(root: Path) -> Iterator[Path]:
    """Of a simulated run's folder, only what a real job would have left."""
    count = 0
    for folder, folders, names in os.walk(root):
        run = RunFolder(Path(folder))
        if run.is_run:
            folders[:] = [run.dumps.name]
            names = [run.output.name] if run.path == root else []
        if (count := count + len(names)) > _MAX_FILES:
            raise UsageError(f"{str(root)!r} has over {_MAX_FILES} files; expected only the dumps")
        yield from filter(Path.is_file, (Path(folder, name) for name in names))


def _may_be_a_dump(name: str) -> bool:
    is_other = _OTHER_FILE.search(name) or name.startswith("._") or name == "trace.json"
    return not is_other and bool(_NUMBERED.search(name) or _DUMP_WORD.search(name))


def _rank_of(name: str, dump: Dump) -> int | None:
    """A number that its groups rule out is something else, such as a process id."""
    if not (found := _NUMBERED.search(name)) or (rank := int(found[1])) >= MAX_RANKS:
        return None
    lists = filter(None, (members_of(group.ranks) for group in dump.groups.values()))
    return rank if all(rank in members for members in lists) else None


def _possible_ranks(dump: Dump) -> set[int] | None:
    lists = [set(members) for g in dump.groups.values() if (members := members_of(g.ranks))]
    return set.intersection(*lists) if lists else None
