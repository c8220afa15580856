"""The files that the processes of a job share. csrc/core/job.h is the other side."""

import contextlib
import functools
import json
import os
import struct
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pgsim.job.folder import RunFolder
from pgsim.job.secrets import Secrets
from pgsim.native.installation import Torch
from pgsim.native.libraries import Libraries

if TYPE_CHECKING:
    from pgsim.job.request import Request

_SLOT = struct.Struct("56sq")
_COUNTER_SLOTS = 1 << 17
# A process that cannot add to the record removes this file. See csrc/core/event_log.h.
WHOLE_MARK = "events.jsonl.whole"
_FREE_TEXT = ("message", "traceback", "assertion", "text", "label", "detail")

Event = dict[str, Any]


@dataclass(frozen=True)
class JobState:
    counters: Counter[str]
    events: list[Event]
    """In the order in which they happened."""
    start_ns: int = 0

    @functools.cached_property
    def keeper(self) -> int | None:
        return next((event["pid"] for event in self.of_kind("keeper")), None)

    def seconds(self, event: Event) -> float:
        """Since the job started. The keeper's event has no time."""
        return float(event.get("time", self.start_ns) - self.start_ns) / 1e9

    def hiding(self, secrets: Secrets) -> "JobState":
        """Whatever is then made from the events holds no secret, not even in part."""
        events = [
            {**event, **{key: secrets.hide_in(event[key]) for key in _FREE_TEXT if key in event}}
            for event in self.events
        ]
        return JobState(self.counters, events, self.start_ns)

    def of_kind(self, kind: str, **fields: object) -> list[Event]:
        wanted = {"event": kind, **fields}.items()
        return [event for event in self.events if wanted <= event.items()]

    def distinct(self, kind: str, field: str, **fields: object) -> list[Any]:
        return list(dict.fromkeys(event[field] for event in self.of_kind(kind, **fields)))


def create_state(folder: RunFolder, request: "Request", torch: Torch, libraries: Libraries) -> None:
    start_ns = time.monotonic_ns()
    job = {
        "start_ns": start_ns,
        "survey": request.survey,
        "built_for": torch.identity,
        "libraries": [str(libraries.core_folder), str(libraries.torch_folder)],
        "dump_prefix": str(folder.dumps / "rank_"),
        "device": request.device,
        "hardware": request.hardware,
        "simulates_devices": request.simulates_devices,
        "hosts": request.plan.hosts,
        "faults": request.plan.native_faults(start_ns),
    }
    (folder.job / "job.json").write_text(json.dumps(job, indent=2))
    (folder.job / "events.jsonl").touch()
    (folder.job / WHOLE_MARK).touch()
    (folder.job / "stacks").touch()
    for name, content in request.attachments.items():
        folder.write_private(name, content)
    with (folder.job / "counters").open("wb") as counters:
        counters.write(bytes(_SLOT.size))  # Each slot that is taken makes room for the next.
        counters.truncate(_COUNTER_SLOTS * _SLOT.size)


def note_keeper(folder: RunFolder, pid: int) -> None:
    with contextlib.suppress(OSError), (folder.job / "events.jsonl").open("ab", 0) as events:
        events.write(json.dumps({"event": "keeper", "pid": pid}).encode() + b"\n")


def read_state(folder: RunFolder) -> JobState:
    """As much as there is, for the folder may have been cut short."""
    counters: Counter[str] = Counter()
    with contextlib.suppress(OSError), (folder.job / "counters").open("rb") as file:
        while len(slot := file.read(_SLOT.size)) == _SLOT.size and slot[0]:
            name, value = _SLOT.unpack(slot)
            counters[name.rstrip(b"\0").decode(errors="replace")] = value
    events = read_events(folder.job / "events.jsonl")
    start_ns = next((event["time"] for event in events if "time" in event), 0)
    with contextlib.suppress(OSError, ValueError, KeyError):
        start_ns = json.loads((folder.job / "job.json").read_text())["start_ns"]
    return JobState(counters, events, start_ns)


def collect_state(folder: RunFolder) -> JobState:
    """Call once every process has ended."""
    state = read_state(folder)
    # The rest is a hole, which a copy of the folder would fill.
    with contextlib.suppress(OSError):
        os.truncate(folder.job / "counters", len(state.counters) * _SLOT.size)
    return state


def read_events(path: Path) -> list[Event]:
    events = []
    for line in path.read_bytes().split(b"\n") if path.exists() else []:
        # A full disk can cut a line short.
        with contextlib.suppress(ValueError):
            event = json.loads(line.decode(errors="replace"))
            if isinstance(event, dict) and {"event", "pid"} <= event.keys():
                events.append(event)
    return events
