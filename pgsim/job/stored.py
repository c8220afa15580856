"""Opens the folder of an earlier run, of this release or any before it."""

import dataclasses
import functools
import json
import types
import typing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pgsim.errors import NewerFormatError, UsageError
from pgsim.faults.plan import make_plan
from pgsim.faults.values import shown
from pgsim.job import report
from pgsim.job.conclusion import SETUP_FILE, conclude
from pgsim.job.folder import RunFolder
from pgsim.job.private import secrets_of
from pgsim.job.report import Run
from pgsim.job.state import read_state
from pgsim.job.verdict import Ending
from pgsim.record.history import History, read_history
from pgsim.words import first_line

T = TypeVar("T")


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
        run = _from_json(Run, {**_read_object(folder, "report.json"), "folder": folder.path})
    except FileNotFoundError:
        reason = "is still running" if folder.is_in_use else "was cut short, as by a kill"
        return _rebuild(folder, f"the run {reason}, and has no report.json")
    except NewerFormatError:
        raise
    except (OSError, ValueError, TypeError) as error:
        return _rebuild(folder, f"report.json is cut short or damaged ({first_line(str(error))})")
    ranks = [dataclasses.replace(r, output_file=folder.output_of(r.pid)) for r in run.ranks]
    return StoredRun(dataclasses.replace(run, ranks=ranks))


def _find_folder(path: Path) -> RunFolder:
    advice = "expected the folder of a run, such as one under pgsim-runs/"
    if path.is_file() and path.name.startswith(("report.", "plan.")):
        path = path.parent
    if not path.is_dir():
        problem = "is not a folder" if path.exists() else "is missing: it does not exist"
        raise UsageError(f"{str(path)!r} {problem}; {advice}")
    folder = RunFolder(path.absolute())
    if not folder.is_run and not (path / "report.json").is_file():
        inside = sorted(mark.parent for mark in path.glob("*/report.json"))
        hint = f". The last in it is {str(inside[-1])!r}" if inside else ""
        raise UsageError(f"{str(path)!r} holds no run; {advice}{hint}")
    return folder


def _read_object(folder: RunFolder, name: str) -> dict[str, Any]:
    fields = json.loads((folder.path / name).read_bytes())
    if not isinstance(fields, dict) or not isinstance(version := fields.pop("format", None), int):
        raise ValueError("it has no format number")
    if version > report.FORMAT:
        diagnosis = fields.get("diagnosis")
        known = {
            "outcome": fields.get("outcome"),
            "diagnosis": diagnosis.get("summary") if isinstance(diagnosis, dict) else None,
        }
        shows = "".join(f"; its {key} is {first_line(repr(v))}" for key, v in known.items() if v)
        raise NewerFormatError(
            f"{str(folder.path)!r} has format {version}, from a newer pgsim; expected "
            f"{report.FORMAT}, so upgrade pgsim to open it{shows}"
        )
    return fields


def _rebuild(folder: RunFolder, flaw: str) -> StoredRun:
    state = read_state(folder).hiding(secrets_of(folder))
    try:
        setup = _read_object(folder, SETUP_FILE)
        plan = make_plan(path=folder.path / "plan.json")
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
    ending = Ending(report.EXIT_PGSIM, real_seconds=max(times, default=0))
    run, _, _ = conclude(folder, setup, plan, state, ending)
    return StoredRun(dataclasses.replace(run, errors=[flaw], exit_code=report.EXIT_PGSIM), flaw)


def _from_json(kind: type[T], value: Any) -> T:
    return typing.cast(T, _convert(kind, value))


def _convert(kind: Any, value: Any) -> Any:
    """Fields that a later pgsim has added are left out, and those that it lacks get defaults."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else _convert(parts[0], value)
    if origin is typing.Literal:
        origin = str
    expected = dict if dataclasses.is_dataclass(kind) else origin or kind
    if kind is not Any and not isinstance(value, (int, float) if kind is float else expected):
        raise ValueError(f"{shown(value)} is not a {expected.__name__}")
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        hints = typing.get_type_hints(kind)
        return kind(**{name: _convert(hints[name], value[name]) for name in hints.keys() & value})
    return [_convert(parts[0], item) for item in value] if origin is list else value
