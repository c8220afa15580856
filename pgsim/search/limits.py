"""When a trial has run for too long. The job's own clock cannot see a thread that spins."""

import contextlib
from dataclasses import dataclass
from typing import Literal

import psutil


@dataclass(frozen=True)
class Limits:
    real_seconds: float
    thread_seconds: float
    """The CPU time of any one thread, which a load on the machine does not stretch."""


@dataclass(frozen=True)
class Cut:
    """Why a trial was interrupted."""

    reason: Literal["late", "spinning"]
    seconds: float
    pid: int | None = None
    """The process that spun."""


def find_cut(keeper: int, elapsed: float, limits: Limits) -> Cut | None:
    # No thread can have used more time than has passed.
    if elapsed > limits.thread_seconds:
        seconds, pid = max(_thread_times(keeper), default=(0, 0))
        if seconds > limits.thread_seconds:
            return Cut("spinning", seconds, pid)
    return Cut("late", elapsed) if elapsed > limits.real_seconds else None


def _thread_times(keeper: int) -> list[tuple[float, int]]:
    """The keeper's child is the supervisor, whose work is not the job's."""
    times = []
    with contextlib.suppress(psutil.Error):
        for supervisor in psutil.Process(keeper).children():
            for process in supervisor.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    times += [(t.user_time + t.system_time, process.pid) for t in process.threads()]
    return times
