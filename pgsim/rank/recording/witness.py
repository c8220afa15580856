"""Records a rank's output and exceptions. It needs no torch, so it can start with the process."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import sys
from types import TracebackType
from typing import Any

from pgsim.base.paths import PACKAGE_FOLDER
from pgsim.rank.recording.exceptions import failed_assertion, origin_of
from pgsim.record import events
from pgsim.record.log import log, own_run
from pgsim.vendors import FRAMEWORK_MODULES

_MAX_TEXT = 20_000
_MAX_EXCEPTIONS = 100
STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
OWN_FOLDERS = tuple(
    os.path.join(PACKAGE_FOLDER, name, "") for name in ("rank", "launcher", "record", "guard")
)

_watched_pid = 0
_logged: set[tuple[int, str, bool]] = set()


class Launcher:
    """Set for one whose code runs in the rank's own process, as Ray's does."""

    folders: tuple[str, ...] = ()
    training_thread: int | None = None


def announce_launch() -> None:
    """Notes a process that a launcher gave a rank, which may die before it joins a group."""
    rank = os.environ.get("RANK", "")
    inherited = os.environ.get("PGSIM_LAUNCHED", "").partition("@")[0] == rank
    if rank.isdecimal() and "WORLD_SIZE" in os.environ and not inherited:
        os.environ["PGSIM_LAUNCHED"] = f"{rank}@{os.getpid()}"
        log(events.Launched(int(rank), store=os.environ.get("MASTER_PORT", "")))
        _log_restarts_left()
        watch_this_process()


def _log_restarts_left() -> None:
    with contextlib.suppress(KeyError, ValueError):
        if most := int(os.environ["TORCHELASTIC_MAX_RESTARTS"]):
            log(events.RestartsLeft(most - int(os.environ["TORCHELASTIC_RESTART_COUNT"])))


def is_launched() -> bool:
    """Whether it was this very process that a launcher gave a rank."""
    return os.environ.get("PGSIM_LAUNCHED", "").endswith(f"@{os.getpid()}")


def watch_this_process() -> None:
    global _watched_pid
    if _watched_pid == os.getpid():
        return
    _watched_pid = os.getpid()
    _logged.clear()
    log(events.Lineage(group=os.getpgrp(), ancestors=ancestors()))
    # A launch script may have dropped the preloaded library.
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).pgsim_copy_output(bytes(own_run().output_of(os.getpid())))
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> Any:
        log_exception(error, uncaught=True)
        return previous(kind, error, trace)

    sys.excepthook = hook
    # The script may replace the hook, and multiprocessing goes round it.
    atexit.register(lambda: log_exception(getattr(sys, "last_value", None), uncaught=True))
    if (processes := sys.modules.get("multiprocessing")) and processes.parent_process():
        from multiprocessing.util import Finalize

        Finalize(None, lambda: log_exception(sys.exc_info()[1], uncaught=True), exitpriority=1000)


def log_exception(error: BaseException | None, *, uncaught: bool) -> bool:
    """Returns whether it was new. It never raises, as that would hide the job's own error."""
    with contextlib.suppress(Exception):
        import traceback

        if isinstance(error, SystemExit):
            error = error.__context__ if error.code else None
        if error is None or (len(_logged) >= _MAX_EXCEPTIONS and not uncaught):
            return False
        if (key := (id(error), str(error)[:200], uncaught)) in _logged:
            return False
        _logged.add(key)
        trace = error.__traceback__
        while trace and trace.tb_next and trace.tb_frame.f_code.co_filename.startswith(OWN_FOLDERS):
            trace = trace.tb_next
        frames = traceback.extract_tb(trace)
        own = [frame for frame in frames if not is_framework(frame.filename)]
        log(
            events.Raised(
                uncaught=uncaught,
                origin=origin_of(error),
                assertion=_describe_assertion(error),
                type=type(error).__name__,
                message=str(error)[:_MAX_TEXT],
                source=f"{own[-1].filename}:{own[-1].lineno}" if own else "",
                traceback="".join(traceback.format_exception(type(error), error, trace))[
                    -_MAX_TEXT:
                ],
            )
        )
        return True
    return False


def _describe_assertion(error: BaseException) -> str | None:
    failed = failed_assertion(error)
    return None if failed is None else f"{type(failed).__name__}: {failed}"[:_MAX_TEXT]


def is_framework(filename: str) -> bool:
    """Whether a line of this file says less about the job than the line that called it."""
    if filename.startswith(STANDARD_LIBRARY) and "-packages" not in filename:
        return True
    return filename.startswith(framework_folders())


def framework_folders() -> tuple[str, ...]:
    packages = map(sys.modules.get, FRAMEWORK_MODULES)
    folders = [os.path.dirname(package.__file__ or "") + os.sep for package in packages if package]
    return (*folders, *Launcher.folders, *OWN_FOLDERS, "<frozen")


def ancestors() -> list[int]:
    found = [os.getppid()]
    with contextlib.suppress(OSError):
        while found[-1] > 1:
            with open(f"/proc/{found[-1]}/stat", "rb") as stat:
                found.append(int(stat.read().rpartition(b")")[2].split()[1]))
    return found
