"""Records a rank's output and exceptions. It needs no torch, so it can start with the process."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import sys
from types import TracebackType
from typing import Any

from pgsim._boot.sitecustomize import job_folder, log_event
from pgsim.rank.exceptions import failed_assertion, origin_of

_MAX_TEXT = 20_000
_MAX_EXCEPTIONS = 100
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_OWN_FOLDERS = tuple(
    os.path.join(os.path.dirname(os.path.dirname(__file__)), name) + os.sep
    for name in ("rank", "job", "guard")
)

_watched_pid = 0
_logged: set[tuple[int, str, bool]] = set()


def watch_this_process() -> None:
    global _watched_pid
    if _watched_pid == os.getpid():
        return
    _watched_pid = os.getpid()
    _logged.clear()
    log_event(event="lineage", group=os.getpgrp(), ancestors=ancestors())
    # A launch script may have dropped the preloaded library.
    with contextlib.suppress(AttributeError):
        path = os.path.join(job_folder(), f"output-{os.getpid()}")
        ctypes.CDLL(None).pgsim_copy_output(os.fsencode(path))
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
        while (
            trace and trace.tb_next and trace.tb_frame.f_code.co_filename.startswith(_OWN_FOLDERS)
        ):
            trace = trace.tb_next
        frames = traceback.extract_tb(trace)
        own = [frame for frame in frames if not is_framework(frame.filename)]
        log_event(
            event="exception",
            uncaught=uncaught,
            origin=origin_of(error),
            assertion=_describe_assertion(error),
            type=type(error).__name__,
            message=str(error)[:_MAX_TEXT],
            source=f"{own[-1].filename}:{own[-1].lineno}" if own else "",
            traceback="".join(traceback.format_exception(type(error), error, trace))[-_MAX_TEXT:],
        )
        return True
    return False


def _describe_assertion(error: BaseException) -> str | None:
    failed = failed_assertion(error)
    return None if failed is None else f"{type(failed).__name__}: {failed}"[:_MAX_TEXT]


def is_framework(filename: str) -> bool:
    """Whether a line of this file says less about the job than the line that called it."""
    if filename.startswith(_STANDARD_LIBRARY) and "-packages" not in filename:
        return True
    packages = (sys.modules.get(name) for name in ("torch", "torch_npu"))
    folders = [os.path.dirname(package.__file__ or "") + os.sep for package in packages if package]
    return filename.startswith((*folders, *_OWN_FOLDERS, "<frozen"))


def ancestors() -> list[int]:
    found = [os.getppid()]
    with contextlib.suppress(OSError):
        while found[-1] > 1:
            with open(f"/proc/{found[-1]}/stat", "rb") as stat:
                found.append(int(stat.read().rpartition(b")")[2].split()[1]))
    return found
