"""The run's folder. Nothing in it is deleted unless pgsim put it there."""

import contextlib
import itertools
import os
import re
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pgsim.errors import UsageError
from pgsim.locks import is_locked, locked_folder

_MARK = "job/pgsim-run"
_SCRATCH = re.compile(r"scratch(-\d+)?(/.*)?", re.DOTALL)
_OWN_FILES = re.compile(
    r"(report\.(json|html)|(plan|trace)\.json)(\.part)?|output\.log"
    r"|dumps(/rank_\d+(_py_traceback)?)?"
    r"|job(/(pgsim-run|(job|setup|private)\.json(\.part)?|counters|stacks|events\.jsonl(\.whole)?"
    r"|error-\d+-\d+\.json|call|calls-\d+-\d+|(output|value)-\d+(\.(part|latest|older|dropped))?))?"
)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def job(self) -> Path:
        """What the processes of the job share."""
        return self.path / "job"

    @property
    def dumps(self) -> Path:
        return self.path / "dumps"

    @property
    def output(self) -> Path:
        return self.path / "output.log"

    @property
    def scratch(self) -> Path:
        """For the job's own files, which must not be there when it starts."""
        return self.path / "scratch"

    @property
    def is_run(self) -> bool:
        return (self.path / _MARK).is_file()

    @property
    def is_in_use(self) -> bool:
        return is_locked(self.path)

    def output_of(self, pid: int) -> Path:
        return self.job / f"output-{pid}"

    def write(self, name: str, text: str | Iterable[str]) -> None:
        """A reader sees all of the file or none of it."""
        part = self.path / f"{name}.part"
        try:
            with part.open("w", encoding="utf-8", errors="replace") as file:
                file.writelines([text] if isinstance(text, str) else text)
            part.replace(self.path / name)
        finally:
            part.unlink(missing_ok=True)

    def write_private(self, name: str, content: bytes) -> None:
        """A new file in job/ that only its owner can read."""
        with open(
            self.job / name, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)
        ) as file:
            file.write(content)


def require_usable(path: Path) -> None:
    """It may be missing, empty, or an earlier run with nothing added."""
    advice = "expected a new or empty folder, or one that holds only an earlier run"
    try:
        if os.path.lexists(path) and not path.is_dir():
            raise UsageError(f"out is {str(path)!r}, which is not a folder; {advice}")
        is_run = RunFolder(path).is_run
        for entry in path.rglob("*"):
            name = entry.relative_to(path).as_posix()
            if is_run and _SCRATCH.fullmatch(name):
                continue
            if entry.is_symlink() or not (is_run and _OWN_FILES.fullmatch(name)):
                raise UsageError(f"out is {str(path)!r}, which holds {name!r}; {advice}")
    except OSError as error:
        raise UsageError(f"out is {str(path)!r}: {error.strerror}; {advice}") from None


@contextlib.contextmanager
def open_run_folder(path: Path | None) -> Iterator[RunFolder]:
    """Makes or empties the folder, and keeps other runs out of it meanwhile."""
    with contextlib.ExitStack() as lock:
        try:
            folder = RunFolder(lock.enter_context(claimed_folder(path, "run")))
            require_usable(path or folder.path)
            _prepare(folder)
        except OSError as error:
            raise unwritable(error, path) from None
        yield folder


@contextlib.contextmanager
def claimed_folder(path: Path | None, user: str) -> Iterator[Path]:
    """`path`, or else a new folder, which no other run or search can claim meanwhile."""
    claimed = new_default_folder() if path is None else path

    def refuse() -> None:
        raise UsageError(f"out is {str(claimed)!r}, which another {user} is using")

    with locked_folder(claimed, refuse):
        yield claimed.absolute()


def _prepare(folder: RunFolder) -> None:
    mark = folder.path / _MARK
    _set_scratch_aside(folder)
    for parent in (folder.path, folder.job, folder.dumps):
        for entry in list(parent.glob("*")):
            if entry.is_file() and entry != mark:
                entry.unlink()
    folder.job.mkdir(exist_ok=True)
    mark.write_text("pgsim made this folder, and a later run with the same --out replaces it.\n")
    folder.dumps.mkdir(exist_ok=True)
    folder.scratch.mkdir(exist_ok=True)


def _set_scratch_aside(folder: RunFolder) -> None:
    """An earlier job's files are the user's, and the new job must not find them."""
    if any(folder.scratch.glob("*")):
        names = (folder.path / f"scratch-{number}" for number in itertools.count(1))
        folder.scratch.rename(next(name for name in names if not os.path.lexists(name)))


def new_default_folder() -> Path:
    plugin = sys.modules.get("pgsim.pytest_plugin")
    if (parent := plugin and plugin.folder_for_runs()) is None:
        parent = Path("pgsim-runs")
        with contextlib.suppress(FileExistsError):
            parent.mkdir()
            (parent / ".gitignore").write_text("*\n")
    return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=parent))


def unwritable(error: OSError, path: Path | None) -> UsageError:
    return UsageError(
        f"cannot make the run's folder at {str(error.filename or path)!r}: {error.strerror}; "
        "give --out a folder that you can write to"
    )
