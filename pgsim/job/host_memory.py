"""Stops a job before it takes the last of this machine's memory."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from pgsim.base.words import byte_size

_SECONDS_BETWEEN_LOOKS = 0.2
# Less than this share is left when the kernel is about to pick a victim.
_LEAST_FREE_SHARE = 0.06
# With less than this share, something other than the job is to blame.
_LEAST_SHARE_OF_THE_JOB = 0.25
_CONTROL_GROUP = Path("/sys/fs/cgroup")


class Memory(NamedTuple):
    total: int
    available: int


def host_memory() -> Memory:
    """That of the container, if it has a limit."""
    machine = psutil.virtual_memory()
    with contextlib.suppress(OSError, ValueError, KeyError):
        limit = int((_CONTROL_GROUP / "memory.max").read_text())
        used = dict(map(str.split, (_CONTROL_GROUP / "memory.stat").read_text().splitlines()))
        left = limit - int(used["anon"]) - int(used["shmem"])
        return Memory(min(limit, machine.total), min(left, machine.available))
    return Memory(machine.total, machine.available)


@contextlib.contextmanager
def guarding_memory(root: int, stop_job: Callable[[str], None], advice: str) -> Iterator[None]:
    """Follows the descendants of `root`. `stop_job` gets the reason, on a thread of its own."""
    is_over = threading.Event()

    def watch() -> None:
        while not is_over.wait(_SECONDS_BETWEEN_LOOKS):
            memory = host_memory()
            if memory.available >= _LEAST_FREE_SHARE * memory.total:
                continue
            if _holds_at_least(root, _LEAST_SHARE_OF_THE_JOB * memory.total):
                stop_job(
                    "the job was stopped when it held over a quarter of this machine's "
                    f"{byte_size(memory.total)}, and little was left. Fix: {advice}"
                )
                return

    thread = threading.Thread(target=watch, name="pgsim memory", daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def _holds_at_least(root: int, size: float) -> bool:
    """Ranks share the pages of torch, so each counts only its part. That is slow to find out."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(root).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
            if total >= size:
                return True
    return False
