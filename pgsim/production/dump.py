"""One flight recorder dump, cut down to what a diagnosis needs. It needs no torch.

A dump is untrusted, so only `reading.py` calls `read_dump`, in a process with limits.
"""

import io
import itertools
import json
import math
import pickle
import re
from collections import Counter
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from pgsim.base.words import first_line

MAX_BYTES = 256 << 20
NEWEST_VERSION = (2, 10)
# torch_npu puts this before torch's name for a group, and gives no description.
HCCL_GROUP_PREFIX = "group_name_"
_PICKLE_START = b"\x80"
_BATCH_END = "coalesced"
_LONGEST_TEXT = 1000
_FRAMEWORK_FILE = re.compile(
    r"/torch(_npu)?/|/typing_extensions\.py$|/lib/python[\d.]+/(?!\w+-packages/)|^<|^\?\?|^$"
)


class Unreadable(Exception):
    """Its text says why, to follow the file's name."""


class Entry(msgspec.Struct, array_like=True, gc=False):
    group: str
    local_group: int
    """The key of that group in `Dump.status`."""
    name: str
    is_transfer: bool
    collective: int
    """The number of the last collective on its group, itself included."""
    transfer: int
    created_ns: int
    completed_ns: int | None
    has_started: bool
    is_finished: bool
    timeout_ms: int
    inputs: int
    count: int
    dtype: str
    source: str


class GroupConfig(msgspec.Struct):
    desc: str = ""
    ranks: str | list[int] = "[]"


class GroupStatus(msgspec.Struct):
    last_enqueued_collective: int = -1
    last_completed_collective: int = -1


class Dump(msgspec.Struct):
    version: tuple[int, int]
    library: str
    groups: dict[str, GroupConfig]
    status: dict[str, GroupStatus]
    entries: list[Entry]
    shows_starts: bool
    """Whether the job timed its calls, and so knows which the device had got to."""
    horizons: dict[str, int]
    """For a group of which later calls are left out, the last collective that is not."""


class _RawFrame(msgspec.Struct):
    filename: str = ""
    line: int = 0


class _RawEntry(msgspec.Struct, gc=False):
    process_group: tuple[str, str]
    profiling_name: str
    time_created_ns: int
    state: str
    pg_id: int = -1
    collective_seq_id: int = 0
    p2p_seq_id: int = 0
    seq_id: int = 0
    """Before torch 2.4, in place of the last two."""
    is_p2p: bool = False
    retired: bool = False
    timeout_ms: int = 0
    time_discovered_started_ns: int | None = None
    time_discovered_completed_ns: int | None = None
    input_sizes: list[list[int]] = []
    input_dtypes: list[str] = []
    frames: list[_RawFrame] = []


class _RawDump(msgspec.Struct):
    pg_config: dict[str, GroupConfig] = {}
    pg_status: dict[str, GroupStatus] = {}
    entries: list[dict[str, Any]] = []
    nccl_version: str = ""
    comm_lib_version: str = ""


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise Unreadable(f"is refused: it names the global {first_line(f'{module}.{name}', 80)!r}")


def read_dump(path: Path, most: int) -> Dump:
    """It keeps the first `most` unfinished calls of each group, and the last `most` other calls."""
    document = _load(path)
    if not isinstance(document, dict) or not isinstance(text := document.get("version"), str):
        raise Unreadable("is no flight recorder dump")
    if not (numbers := re.fullmatch(r"([0-9]{1,4})\.([0-9]{1,4})", text)):
        raise Unreadable("is no flight recorder dump")
    if (version := (int(numbers[1]), int(numbers[2])))[0] > NEWEST_VERSION[0]:
        raise Unreadable(f"has the format {text}, which is newer than this pgsim")
    try:
        # The JSON form gives many numbers as text.
        raw = msgspec.convert(document, _RawDump, strict=False)
        _mark_ends_of_transfers(raw.entries)
        entries = msgspec.convert(_recent(raw.entries, most), list[_RawEntry], strict=False)
    except msgspec.ValidationError as error:
        raise Unreadable(f"is damaged: {first_line(str(error))}") from None
    for entry in entries:
        name, description = entry.process_group
        raw.pg_config.setdefault(name, GroupConfig(description))
    kept, horizons = _bounded(list(map(_entry_of, _without_batch_ends(entries))), most)
    # NCCL2 gives a finished call its end as its start, whether or not it is timed.
    shows_starts = any(
        entry.time_discovered_started_ns not in (None, 0, entry.time_discovered_completed_ns)
        for entry in entries
    )
    library = (raw.nccl_version or raw.comm_lib_version)[:_LONGEST_TEXT]
    return Dump(version, library, raw.pg_config, raw.pg_status, kept, shows_starts, horizons)


def _load(path: Path) -> object:
    if (size := path.stat().st_size) > MAX_BYTES:
        raise Unreadable(f"is refused: it has {size >> 20} MiB, and the limit is {MAX_BYTES >> 20}")
    if not (data := path.read_bytes()).strip():
        raise Unreadable("is empty")
    try:
        if data.startswith(_PICKLE_START):
            return _PlainData(io.BytesIO(data)).load()
        return json.loads(data)
    except Unreadable:
        raise
    except (MemoryError, RecursionError):
        raise Unreadable("is refused: it nests too deep, or takes too much memory") from None
    except Exception as error:
        # A damaged pickle can raise anything.
        raise Unreadable(f"is cut short or damaged: {first_line(str(error), 80)}") from None


def _mark_ends_of_transfers(entries: list[dict[str, Any]]) -> None:
    """torch 2.14 records the end of a batch of sends and receives as if it were a collective."""
    numbers = "pg_id", "collective_seq_id", "p2p_seq_id"
    for call, end in itertools.pairwise(entries):
        if (
            call.get("is_p2p") is True
            and end.get("profiling_name") == f"nccl:{_BATCH_END}"
            and all(call.get(number) == end.get(number) for number in numbers)
        ):
            end["is_p2p"] = True


def _recent(entries: list[dict[str, Any]], most: int) -> list[dict[str, Any]]:
    """Leaves out the old calls that are over, but for the last of each group."""
    recent, seen = entries[-most:][::-1], set[object]()
    batches = set[object]()
    for index, entry in enumerate(reversed(entries)):
        group = entry.get("pg_id")
        if not isinstance(group, int):
            group = None
        is_over = entry.get("retired") is True or entry.get("state") == "completed"
        if entry.get("is_p2p") is True and isinstance(number := entry.get("p2p_seq_id"), int):
            # The calls of a batch have no state of their own.
            is_over = is_over or (group, number) in batches
            if is_over:
                batches.add((group, number))
        if index >= most and (not is_over or group not in seen):
            recent.append(entry)
        seen.add(group)
    return recent[::-1]


def _without_batch_ends(entries: list[_RawEntry]) -> list[_RawEntry]:
    """A batch of calls ends with one more entry, and only that one's state is kept up."""
    ends: dict[object, _RawEntry] = {}
    calls = []
    for entry in reversed(entries):
        number = entry.p2p_seq_id if entry.is_p2p else entry.collective_seq_id
        batch = entry.process_group[0], entry.is_p2p, number or entry.seq_id
        end = ends.setdefault(batch, entry)
        entry.state, entry.retired = end.state, end.retired
        entry.time_discovered_started_ns = end.time_discovered_started_ns
        entry.time_discovered_completed_ns = end.time_discovered_completed_ns
        is_end = entry.profiling_name.partition(":")[2] == _BATCH_END
        if not is_end if entry.is_p2p else entry is end:
            calls.append(entry)
    return calls[::-1]


def _entry_of(raw: _RawEntry) -> Entry:
    own = next((frame for frame in raw.frames if not _FRAMEWORK_FILE.search(frame.filename)), None)
    return Entry(
        group=raw.process_group[0],
        local_group=raw.pg_id,
        name=raw.profiling_name[:_LONGEST_TEXT],
        is_transfer=raw.is_p2p,
        collective=raw.collective_seq_id or raw.seq_id,
        transfer=raw.p2p_seq_id,
        created_ns=raw.time_created_ns,
        completed_ns=raw.time_discovered_completed_ns or None,
        has_started=raw.state == "started" or bool(raw.time_discovered_started_ns),
        is_finished=raw.state == "completed" or raw.retired,
        timeout_ms=raw.timeout_ms,
        inputs=len(raw.input_sizes),
        count=min(sum(map(math.prod, raw.input_sizes)), 2**62),
        dtype=raw.input_dtypes[0][:_LONGEST_TEXT] if raw.input_dtypes else "",
        source=f"{own.filename[-_LONGEST_TEXT:]}:{own.line}" if own else "",
    )


def _bounded(entries: list[Entry], most: int) -> tuple[list[Entry], dict[str, int]]:
    """A host may run thousands of calls ahead of a device that hangs."""
    unfinished: Counter[str] = Counter()
    kept, horizons = [], dict[str, int]()
    for entry in entries:
        unfinished[entry.group] += not entry.is_finished
        if unfinished[entry.group] <= most:
            kept.append(entry)
        elif not entry.is_transfer:
            horizons.setdefault(entry.group, entry.collective - 1)
    return kept, horizons
