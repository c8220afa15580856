"""Takes from the storage what some hosts had not synced. Their processes must be stopped.

It touches a file only if the log shows that this run changed it, if it is still that file, and if
every name of it is inside the storage.
"""

import contextlib
import os
import random
import shutil
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pgsim.rank.effects.storage.unsynced import (
    Change,
    DirtyFile,
    find_unsynced,
    is_within,
    undoable,
)
from pgsim.record import events
from pgsim.record.folder import RunFolder
from pgsim.record.log import log, read_events


@dataclass
class PowerLoss:
    run: RunFolder
    storage: Sequence[str]
    """Folders, with no link in their paths."""
    lose: str
    salt: int

    def strike(self, hosts: Sequence[int], now: int) -> None:
        unsynced = find_unsynced(read_events(self.run), hosts, now)
        names = self._names_in_storage() if unsynced.files else {}
        for file_id, file in unsynced.files.items():
            paths = names.get(file_id, [])
            if paths and os.lstat(paths[0]).st_nlink == len(paths):
                self._lose_data(paths[0], file, now)
            elif paths or _id_of(file.path) == file_id:
                log(events.FileSpared(path=file.path, time=now), self.run)
        if self.lose != "data":
            self._undo_changes(unsynced.changes, now)
        for host in hosts:
            log(events.PowerLost(host=host, time=now), self.run)

    def _names_in_storage(self) -> dict[str, list[str]]:
        """A walk follows no link, and finds a file even if its rename was not seen."""
        names: dict[str, list[str]] = {}
        paths = (
            os.path.join(folder, name)
            for root in self.storage
            for folder, _, files in os.walk(root)
            if not is_within(folder, os.path.realpath(self.run.job))
            for name in files
        )
        for path in dict.fromkeys(paths):
            names.setdefault(_id_of(path), []).append(path)
        return names

    def _lose_data(self, path: str, file: DirtyFile, now: int) -> None:
        with _opened_to_change(path) as descriptor:
            size = os.fstat(descriptor).st_size
            durable = min(size, *(write.size for write in file.writes))
            draw = random.Random(f"{self.salt}/{os.path.basename(file.path)}/{size}")
            fate = (
                draw.choice(("lost", "torn", "zeros", "kept")) if self.lose == "random" else "lost"
            )
            overwrites = [write for write in file.writes if write.kept]
            if fate == "kept" or (durable == size and not overwrites):
                return
            for write in reversed(
                overwrites[draw.randrange(len(overwrites) or 1) * (fate == "torn") :]
            ):
                os.pwrite(descriptor, (self.run.job / write.kept).read_bytes(), write.offset)
            left = draw.randrange(durable, size) if fate == "torn" and durable < size else durable
            os.ftruncate(descriptor, left)
            if fate == "zeros":
                os.ftruncate(descriptor, size)
        shown = file.path if is_within(path, str(self.run.job)) else path
        damage = events.FileDamaged(file=_id_of(path), path=shown, had=size, left=left, time=now)
        log(damage, self.run)

    def _undo_changes(self, changes: list[Change], now: int) -> None:
        for change in changes:
            event = change.event
            is_restorable = not event.gone or event.kept or event.is_folder
            change.is_durable |= not is_restorable or not all(map(self._is_inside, change.paths))
        loose = undoable(changes)
        # A journal reaches the disk in order, so what survives is a start of it.
        survivors = random.Random(self.salt).randint(0, len(loose)) if self.lose == "random" else 0
        # A file that comes back from another file system has a new id.
        new_ids: dict[str, str] = {}
        for change in reversed(loose[survivors:]):
            with contextlib.suppress(OSError):
                if self._undo(change, new_ids, now):
                    event = change.event
                    log(
                        events.ChangeUndone(path=event.path, new_path=event.new_path, time=now),
                        self.run,
                    )

    def _undo(self, change: Change, new_ids: dict[str, str], now: int) -> bool:
        event = change.event
        if not all(map(self._is_inside, change.paths)) or (
            event.path and os.path.lexists(event.path)
        ):
            return False
        if event.new_path and _id_of(event.new_path) != new_ids.get(event.file, event.file):
            return False
        if not event.path:
            (os.rmdir if event.is_folder else os.unlink)(event.new_path)
            return True
        if event.new_path:
            os.rename(event.new_path, event.path)
        emptied = event.new_path or event.path
        if event.kept:
            kept = self.run.job / event.kept
            if change.victim:
                self._lose_data(str(kept), change.victim, now)
            shutil.move(kept, emptied)
        elif event.gone:
            os.mkdir(emptied)
        if event.gone:
            new_ids[event.gone] = _id_of(emptied)
        return True

    def _is_inside(self, path: str) -> bool:
        folder = os.path.dirname(path)
        is_direct = os.path.realpath(folder) == folder
        return is_direct and any(is_within(folder, root) for root in self.storage)


def _id_of(path: str | Path) -> str:
    """As the preloaded library writes it. Empty if there is no such file."""
    try:
        status = os.lstat(path)
    except OSError:
        return ""
    return f"{status.st_dev}:{status.st_ino}"


@contextlib.contextmanager
def _opened_to_change(path: str) -> Iterator[int]:
    """A job may make its checkpoint read-only."""
    mode = stat.S_IMODE(os.lstat(path).st_mode)
    with contextlib.ExitStack() as undo:
        if not os.access(path, os.W_OK):
            os.chmod(path, mode | stat.S_IWUSR)
            undo.callback(os.chmod, path, mode)
        descriptor = os.open(path, os.O_WRONLY | os.O_NOFOLLOW)
        undo.callback(os.close, descriptor)
        yield descriptor
