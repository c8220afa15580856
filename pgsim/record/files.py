"""What each rank did to the job's files, from the event log."""

import math
import os
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pgsim.record import events
from pgsim.record.state import JobState


@dataclass(eq=False)
class FileWrite:
    """From the opening of a file to its closing."""

    owner: int
    """The process of the rank. One under it may have done the work."""
    path: str
    start: float
    end: float | None = None
    """None if it was never closed, or infinite if the log had no room to say."""
    flaw: Literal["failed", "unsynced"] | None = None
    """What has since become of the data."""


class FileRead(NamedTuple):
    path: str
    time: float
    write: FileWrite | None
    """The last to that file."""
    flaw: str | None
    """That of the write, as it was by then."""


class FileTrouble(NamedTuple):
    """A call that was held until `end`, or that failed with `error`."""

    io: str
    path: str
    time: float
    end: float
    error: str = ""


@dataclass
class FileUses:
    writes: list[FileWrite] = field(default_factory=list)
    reads: list[FileRead] = field(default_factory=list)
    troubles: list[FileTrouble] = field(default_factory=list)

    def between(self, start: float, end: float) -> "FileUses":
        return FileUses(
            [write for write in self.writes if start <= write.start < end],
            [read for read in self.reads if start <= read.time < end],
            [trouble for trouble in self.troubles if start <= trouble.time < end],
        )


def read_file_uses(state: JobState) -> dict[int, FileUses]:
    """By the process of the rank."""
    uses: dict[int, FileUses] = {}
    latest: dict[str, FileWrite] = {}
    unclosed: dict[tuple[int, str], FileWrite] = {}

    def of(owner: int) -> FileUses:
        return uses.setdefault(owner, FileUses())

    for event in state.events:
        time = state.seconds(event)
        match event:
            case events.FileOpened() if event.writes:
                write = FileWrite(event.owner, event.path, time)
                latest[event.file] = unclosed[event.pid, event.file] = write
                of(event.owner).writes.append(write)
            case events.FileOpened():
                last = latest.get(event.file)
                read = FileRead(event.path, time, last, last.flaw if last else None)
                of(event.owner).reads.append(read)
            case events.FileClosed() if (event.pid, event.file) in unclosed:
                unclosed.pop((event.pid, event.file)).end = time
            case events.NameChanged():
                latest.pop(event.gone, None)
            case events.FileDamaged() if event.file in latest:
                latest[event.file].flaw = "unsynced"
            case events.FileHeld():
                end = math.inf if event.nanoseconds < 0 else time + event.nanoseconds / 1e9
                of(event.pid).troubles.append(FileTrouble(event.io, event.path, time, end))
            case events.FileFailed():
                error = os.strerror(event.error)
                trouble = FileTrouble(event.io, event.path, time, time, error)
                of(event.pid).troubles.append(trouble)
                for write in unclosed.values() if event.io == "write" else ():
                    if write.path == event.path:
                        write.flaw = "failed"
            case events.FilesCut():
                for write in unclosed.values():
                    if write.owner == event.owner:
                        write.end = math.inf
    return uses
