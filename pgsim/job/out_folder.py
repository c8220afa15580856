"""Claims the folder that `--out` names. Nothing in it is deleted unless pgsim put it there."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from pgsim.base.default_folder import new_default_folder
from pgsim.base.errors import UsageError
from pgsim.base.locks import locked_folder
from pgsim.record.folder import RunFolder, is_own_file, is_scratch


def require_usable(path: Path) -> None:
    """It may be missing, empty, or an earlier run with nothing added."""
    advice = "expected a new or empty folder, or one that holds only an earlier run"
    try:
        if os.path.lexists(path) and not path.is_dir():
            raise UsageError(f"out is {str(path)!r}, which is not a folder; {advice}")
        is_run = RunFolder(path).is_run
        for entry in path.rglob("*"):
            name = entry.relative_to(path).as_posix()
            if is_run and is_scratch(name):
                continue
            if entry.is_symlink() or not (is_run and is_own_file(name)):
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
    mark = folder.mark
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


def unwritable(error: OSError, path: Path | None) -> UsageError:
    return UsageError(
        f"cannot make the run's folder at {str(error.filename or path)!r}: {error.strerror}; "
        "give --out a folder that you can write to"
    )
