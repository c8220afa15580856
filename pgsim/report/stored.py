"""Opens the folder of an earlier run, of this release or any before it."""

import dataclasses
import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from pgsim.base.errors import NewerFormatError, UsageError
from pgsim.base.words import first_line
from pgsim.diagnosis.causes import Cause
from pgsim.faults.plan import make_plan
from pgsim.record.folder import RunFolder
from pgsim.record.history import History
from pgsim.record.reader import read_history
from pgsim.record.state import read_state
from pgsim.report.conclusion import conclude
from pgsim.report.private import secrets_of
from pgsim.report.run import EXIT_PGSIM, FORMAT, Run
from pgsim.report.verdict import Ending


@dataclass(frozen=True)
class StoredRun:
    run: Run
    flaw: str | None = None
    """Why the run is not whole, if it is not."""

    @functools.cached_property
    def history(self) -> History:
        folder = RunFolder(self.run.folder)
        return read_history(
            folder, read_state(folder).hiding(secrets_of(folder)), self.run.simulated_seconds
        )


def load(path: str | Path) -> Run:
    """The result of the run whose folder is `path`. Raises UsageError if there is none.

    A run that was cut short has what its ranks recorded, and says so in `errors`.
    """
    return open_stored(Path(path)).run


def open_stored(path: Path) -> StoredRun:
    folder = _find_folder(path)
    try:
        fields = {**_read_object(folder.report), "folder": folder.path}
        run = msgspec.convert(fields, Run, dec_hook=_make_own_type)
    except FileNotFoundError:
        reason = "is still running" if folder.is_in_use else "was cut short, as by a kill"
        return _rebuild(folder, f"the run {reason}, and has no report.json")
    except NewerFormatError:
        raise
    except (OSError, ValueError) as error:
        return _rebuild(folder, f"report.json is cut short or damaged ({first_line(str(error))})")
    ranks = [dataclasses.replace(r, folder=folder.path) for r in run.ranks]
    return StoredRun(dataclasses.replace(run, ranks=ranks))


def _find_folder(path: Path) -> RunFolder:
    advice = "expected the folder of a run, such as one under pgsim-runs/"
    if path.is_file() and path.name.startswith(("report.", "plan.")):
        path = path.parent
    if not path.is_dir():
        problem = "is not a folder" if path.exists() else "is missing: it does not exist"
        raise UsageError(f"{str(path)!r} {problem}; {advice}")
    folder = RunFolder(path.absolute())
    if not folder.is_run and not folder.report.is_file():
        inside = sorted(mark.parent for mark in path.glob("*/report.json"))
        hint = f". The last in it is {str(inside[-1])!r}" if inside else ""
        hint = hint or ". For a real job's dumps, use `pgsim diagnose`"
        raise UsageError(f"{str(path)!r} holds no run; {advice}{hint}")
    return folder


def _make_own_type(kind: type, value: object) -> object:
    return Cause.named(value) if kind is Cause and isinstance(value, str) else value


def _read_object(path: Path) -> dict[str, Any]:
    fields = json.loads(path.read_bytes())
    if not isinstance(fields, dict) or not isinstance(version := fields.pop("format", None), int):
        raise ValueError("it has no format number")
    if version > FORMAT:
        diagnosis = fields.get("diagnosis")
        known = {
            "outcome": fields.get("outcome"),
            "diagnosis": diagnosis.get("summary") if isinstance(diagnosis, dict) else None,
        }
        shows = "".join(f"; its {key} is {first_line(repr(v))}" for key, v in known.items() if v)
        raise NewerFormatError(
            f"{str(path.parent)!r} has format {version}, from a newer pgsim; expected "
            f"{FORMAT}, so upgrade pgsim to open it{shows}"
        )
    return fields


def _rebuild(folder: RunFolder, flaw: str) -> StoredRun:
    state = read_state(folder).hiding(secrets_of(folder))
    try:
        setup = _read_object(folder.setup)
        plan = make_plan(path=folder.plan)
    except NewerFormatError:
        raise
    except (OSError, ValueError):
        left = sorted(entry.name for entry in folder.path.iterdir() if entry.is_file())
        raise UsageError(
            f"in {str(folder.path)!r}, {flaw}. Its command is not on record either; it holds "
            f"{', '.join(left) or 'no other file'}"
        ) from None
    history = read_history(folder, state, 0)
    times = [
        *map(state.seconds, state.events),
        *(m.calls[-1].issued for m in history.members if m.calls),
    ]
    ending = Ending(EXIT_PGSIM, real_seconds=max(times, default=0))
    run, _, _ = conclude(folder, setup, plan, state, ending)
    return StoredRun(dataclasses.replace(run, errors=[flaw], exit_code=EXIT_PGSIM), flaw)
