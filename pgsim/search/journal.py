"""A search's folder. Each trial's result is on disk at once, so an interrupted search resumes."""

import contextlib
import dataclasses
import hashlib
import json
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from pgsim.base.errors import UsageError
from pgsim.base.secrets import Secrets
from pgsim.job.out_folder import claimed_folder
from pgsim.record.folder import write_whole
from pgsim.search.code import digest_of
from pgsim.search.points import Point

FORMAT = 2
_SETTINGS = "search.json"
_TRIALS = "trials.jsonl"
_CODE = "code.json"


@dataclass(frozen=True)
class Trial:
    faults: list[str]
    fired: bool
    """Whether every fault did."""
    cause: str | None = None
    """Set if it broke the property."""
    detail: str = ""
    errors: list[str] = field(default_factory=list)
    """Apart from a fault that did not fire."""
    recovery_points: list[Point] = field(default_factory=list)

    @property
    def is_conclusive(self) -> bool:
        return bool(self.cause) or (self.fired and not self.errors)


class Journal:
    """It holds no secret, so a trial is known by its faults as they are shown."""

    def __init__(self, path: Path, settings: dict[str, Any], secrets: Secrets) -> None:
        self.path, self.settings, self.secrets = path, settings, secrets
        self._lock = threading.Lock()
        self._digests = _unchanged_code(path)
        self.trials: dict[tuple[str, ...], Trial] = {}
        with (path / _TRIALS).open("a+") as file:
            file.seek(0)
            for line in (lines := file.readlines()):
                # A kill can cut the last one short.
                with contextlib.suppress(ValueError):
                    trial = msgspec.convert(json.loads(line), Trial)
                    self.trials[tuple(trial.faults)] = trial
            if lines and not lines[-1].endswith("\n"):
                file.write("\n")

    def folder_of(self, faults: Sequence[str]) -> Path:
        return self.path / "trials" / hashlib.sha256(repr(list(faults)).encode()).hexdigest()[:10]

    def add_code(self, files: Iterable[Path]) -> None:
        with self._lock:
            for file in files:
                if (name := self.secrets.hide(str(file))) not in self._digests:
                    self._digests[name] = digest_of(file)
            write_whole(self.path / _CODE, json.dumps(self._digests, indent=2) + "\n")

    def add(self, trial: Trial) -> None:
        line = json.dumps(dataclasses.asdict(trial))
        with self._lock, (self.path / _TRIALS).open("a") as file:
            file.write(line + "\n")
            self.trials[tuple(trial.faults)] = trial


@contextlib.contextmanager
def open_journal(
    path: Path | None, settings: dict[str, Any], secrets: Secrets, *, any_seed: bool
) -> Iterator[Journal]:
    """With `any_seed`, a search that is already there keeps its own."""
    with contextlib.ExitStack() as lock:
        try:
            path = lock.enter_context(claimed_folder(path, "search"))
        except OSError as error:
            raise UsageError(
                f"out is {str(path or error.filename)!r}: {error.strerror}; expected a folder"
            ) from None
        yield Journal(path, _agree_on(path, secrets.hide_in(settings), any_seed), secrets)


def _agree_on(path: Path, settings: dict[str, Any], any_seed: bool) -> dict[str, Any]:
    settings = dict(json.loads(json.dumps({"format": FORMAT, **settings})))
    if not any(path.iterdir()):
        (path / _SETTINGS).write_text(json.dumps(settings, indent=2) + "\n")
        return settings
    try:
        earlier = dict(json.loads((path / _SETTINGS).read_text()))
    except (OSError, ValueError, TypeError):
        raise UsageError(
            f"out is {str(path)!r}, which holds no search; expected a new or empty folder, or that "
            "of a search to resume"
        ) from None
    if any_seed:
        settings["seed"] = earlier.get("seed")
    for name, value in settings.items():
        if earlier.get(name) != value:
            raise _another_search(path, f"{name} was {earlier.get(name)!r} and is now {value!r}")
    return settings


def _unchanged_code(path: Path) -> dict[str, str | None]:
    try:
        digests = dict(json.loads((path / _CODE).read_text()))
    except (OSError, ValueError, TypeError):
        if (path / "clean").exists():
            raise _another_search(path, f"its {_CODE} is missing or damaged") from None
        return {}
    for name, digest in digests.items():
        if digest_of(Path(name)) != digest:
            raise _another_search(path, f"the code in {name!r} has changed")
    return digests


def _another_search(path: Path, change: str) -> UsageError:
    return UsageError(
        f"out is {str(path)!r}, which holds another search: {change}; expected the same to resume "
        "it, or a new folder"
    )
