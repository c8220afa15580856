"""Works out from the event log what some hosts have changed and not yet made durable."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from pgsim.record import events

# Linux's default for vm.dirty_expire_centisecs.
WRITEBACK_NANOSECONDS = 30 * 10**9


@dataclass
class DirtyFile:
    path: str
    """Its last name that was seen."""
    writes: list[events.FileWritten] = field(default_factory=list)


@dataclass
class Change:
    """To a folder."""

    event: events.NameChanged
    victim: DirtyFile | None
    """What was unsynced in the file that it removed or replaced."""
    is_durable: bool = False

    @property
    def paths(self) -> list[str]:
        return [path for path in (self.event.path, self.event.new_path) if path]


@dataclass
class Unsynced:
    files: dict[str, DirtyFile] = field(default_factory=dict)
    """By the file's id."""
    changes: list[Change] = field(default_factory=list)
    """The oldest first."""


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


def find_unsynced(log: Iterable[events.Event], hosts: Collection[int], now: int) -> Unsynced:
    found = Unsynced()
    for event in log:
        is_fresh = now - event.time < WRITEBACK_NANOSECONDS
        match event:
            case events.FileWritten() if event.host not in hosts or not is_fresh:
                # A file system that hosts share takes one's data before it lets another write.
                found.files.pop(event.file, None)
            case events.FileWritten():
                found.files.setdefault(event.file, DirtyFile(event.path)).writes.append(event)
            case events.FileSynced() if event.file:
                found.files.pop(event.file, None)
                _note_sync(found.changes, event)
            case events.FileSynced() | events.PowerLost() if event.host in hosts:
                _forget_host(found, event.host)
            case events.NameChanged():
                victim = found.files.pop(event.gone, None)
                _follow_rename(found.files.values(), event)
                if is_fresh:
                    found.changes.append(Change(event, victim, event.host not in hosts))
    return found


def undoable(changes: list[Change]) -> list[Change]:
    """Those that are not durable, and on which no durable one builds."""
    needed: list[str] = []
    loose = []
    for change in reversed(changes):
        if change.is_durable or any(
            is_within(path, other) or is_within(other, path)
            for path in change.paths
            for other in needed
        ):
            needed += change.paths
        else:
            loose.append(change)
    return loose[::-1]


def _note_sync(changes: list[Change], sync: events.FileSynced) -> None:
    """A folder's covers its entries. On Linux's file systems a new file's covers its name too."""
    folder = sync.path
    for change in reversed(changes):
        event = change.event
        is_its_making = event.file == sync.file and not event.path and not event.is_folder
        change.is_durable |= is_its_making or folder in map(os.path.dirname, change.paths)
        if event.path and event.new_path and is_within(folder, event.new_path):
            folder = event.path + folder.removeprefix(event.new_path)


def _forget_host(found: Unsynced, host: int) -> None:
    for name, file in list(found.files.items()):
        if file.writes[-1].host == host:
            del found.files[name]
    for change in found.changes:
        change.is_durable |= change.event.host == host


def _follow_rename(files: Iterable[DirtyFile], event: events.NameChanged) -> None:
    for file in files if event.path and event.new_path else ():
        if is_within(file.path, event.path):
            file.path = event.new_path + file.path.removeprefix(event.path)
