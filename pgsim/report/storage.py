"""Says what a power loss did to the job's files, and what it had to leave."""

import os
import shlex
from collections.abc import Iterator

from pgsim.base.words import counted
from pgsim.diagnosis.files import short_path
from pgsim.record import events
from pgsim.record.state import JobState, distinct

_MAX_LISTED = 3


def notes_on_power_losses(state: JobState) -> Iterator[str]:
    damaged = [
        f"{short_path(event.path)} ({event.left} of {counted(event.had, 'byte')} left)"
        for event in state.all(events.FileDamaged)
    ]
    if damaged:
        yield f"the power loss took unsynced data from {_listed(damaged)}"
    if undone := list(map(_describe_change, state.all(events.ChangeUndone))):
        yield f"the power loss undid {_listed(undone)}"
    if spared := distinct(event.path for event in state.all(events.FileSpared)):
        folder = shlex.quote(os.path.dirname(spared[-1]))
        yield (
            f"the power loss spared unsynced data outside the storage, in {_listed(spared)}. To "
            f"lose that too, pass --storage {folder}"
        )


def _describe_change(change: events.ChangeUndone) -> str:
    old, new = short_path(change.path), short_path(change.new_path)
    if old and new:
        return f"the renaming of {old} to {new}"
    return f"the removal of {old}" if old else f"the making of {new}"


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - _MAX_LISTED} more" if len(items) > _MAX_LISTED else ""
    return ", ".join(items[:_MAX_LISTED]) + more
