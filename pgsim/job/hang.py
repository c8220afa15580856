"""Finds out where each rank of a hung job is, and whether any timer would ever move it."""

import contextlib
import time
from dataclasses import dataclass

import psutil

from pgsim.job.folder import RunFolder
from pgsim.job.ranks import rank_results
from pgsim.job.state import JobState, read_state
from pgsim.rank.clock import STACKS_SIGNAL

_SECONDS_FOR_A_STACK = 2
# The routine waits of torch's watchdogs and monitors.
_HOUSEKEEPING_THREADS = ("pt_nccl_", "hccl_watchdog")


@dataclass(frozen=True)
class StuckRank:
    rank: int
    pid: int
    timer_seconds: float | None
    """Until its next one-off timer fires, such as a sleep or a store's timeout."""
    collective_in_flight: bool
    """If so, its group's timeout is running too."""
    stack: str
    """Of every Python thread. Empty if the process could not give it, as when it is stopped."""


def describe_wait(rank: StuckRank) -> str:
    """As in "stuck with no timer"."""
    if rank.collective_in_flight:
        return "stuck until a timer fires: the timeout of a collective in flight"
    if rank.timer_seconds is not None:
        return f"stuck until a timer fires, in {rank.timer_seconds:.0f} s"
    return "stuck with no timer"


def find_stuck_ranks(folder: RunFolder, root: int) -> list[StuckRank]:
    state = read_state(folder)
    alive = {process.pid: process for process in psutil.Process(root).children(recursive=True)}
    return [
        StuckRank(
            result.rank,
            result.pid,
            _next_timer(state, result.pid),
            state.counters[f"in_flight/{result.pid}"] > 0,
            _ask_for_stack(folder, alive[result.pid]),
        )
        for result in sorted(rank_results(state), key=lambda result: result.rank)
        if result.pid in alive and result.exit_code is None and result.signal is None
    ]


def _next_timer(state: JobState, pid: int) -> float | None:
    timers = state.of_kind("timer", process=pid)
    lengths = (
        t["milliseconds"] for t in timers if not t["thread"].startswith(_HOUSEKEEPING_THREADS)
    )
    return min((length / 1000 for length in lengths), default=None)


def _ask_for_stack(folder: RunFolder, process: psutil.Process) -> str:
    """The ranks share one file, so they are asked in turn."""
    with contextlib.suppress(psutil.Error, OSError), open(folder.job / "stacks", "rb") as stacks:
        if _catches(process.pid, STACKS_SIGNAL) and process.status() != psutil.STATUS_STOPPED:
            stacks.seek(0, 2)
            process.send_signal(STACKS_SIGNAL)
            text, give_up = b"", time.monotonic() + _SECONDS_FOR_A_STACK
            while time.monotonic() < give_up:
                time.sleep(0.01)
                text += (more := stacks.read())
                if text and not more and not _is_running(process):
                    break
            return text.decode(errors="replace")
    return ""


def _is_running(process: psutil.Process) -> bool:
    threads = (psutil.Process(thread.id) for thread in process.threads())
    return any(thread.status() != psutil.STATUS_SLEEPING for thread in threads)


def _catches(pid: int, number: int) -> bool:
    with open(f"/proc/{pid}/status") as status:
        caught = next(line for line in status if line.startswith("SigCgt:"))
    return bool(int(caught.split()[1], 16) >> (number - 1) & 1)
