"""Locks on folders. An flock on the folder itself ends with its holder and leaves no file."""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator
from pathlib import Path


@contextlib.contextmanager
def locked_folder(path: Path, if_taken: Callable[[], None]) -> Iterator[None]:
    """Makes the folder if need be. If `if_taken` returns, it waits for the other holder."""
    path.mkdir(parents=True, exist_ok=True)
    with _opened(path) as folder:
        if not _try_lock(folder, fcntl.LOCK_EX):
            if_taken()
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield


def is_locked(path: Path) -> bool:
    with _opened(path) as folder:
        return not _try_lock(folder, fcntl.LOCK_SH)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
