"""Refuses a job whose trials would overwrite, or start from, each other's files."""

import threading
from pathlib import Path

from pgsim.base.errors import UsageError
from pgsim.record import events
from pgsim.record.state import JobState, distinct

ADVICE = (
    "expected a path under {PGSIM_SCRATCH} in the command, or $PGSIM_SCRATCH in the job, which is "
    "a new folder in each trial. What the job has left elsewhere is still there"
)


def files_used(state: JobState, use: events.FileUse) -> list[str]:
    return distinct(file.path for file in state.all(events.File) if file.use == use)


class SharedFiles:
    """What the runs so far did outside their own folders. pgsim/rank/recording/files.py logs it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._writers: dict[str, Path] = {}
        self._read: set[str] = set()
        self._written_by_trials: set[str] = set()

    def admit(self, state: JobState, folder: Path, *, is_clean: bool) -> None:
        """What a clean run wrote may be read, as a download is."""
        written, read = files_used(state, "write"), files_used(state, "read")
        refused = files_used(state, "refused")
        with self._lock:
            shared = [
                *(path for path in written if self._writers.get(path, folder) != folder),
                *(path for path in refused if path in self._writers),
                *(path for path in read if path in self._written_by_trials),
                *(path for path in written if path in self._read),
            ]
            self._writers.update(dict.fromkeys(written, folder))
            self._read.update(set(read) - set(written))
            if not is_clean:
                self._written_by_trials.update(written)
        if shared:
            raise UsageError(
                f"the job writes {shared[0]!r}, so its trials would overwrite each other's files; "
                f"{ADVICE}"
            )
        if refused:
            raise UsageError(
                f"the job would overwrite or remove {refused[0]!r}, as would every other trial, so "
                f"it was stopped; {ADVICE}"
            )

    def handed_on(self) -> list[str]:
        """What one run wrote and another read."""
        return sorted(self._read & self._writers.keys())
