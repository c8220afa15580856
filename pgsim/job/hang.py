"""Finds out where each rank of a hung job is, and whether any timer would ever move it."""

import contextlib
import time
from collections.abc import Iterator

import psutil

from pgsim.record import events
from pgsim.record.counters import Count
from pgsim.record.folder import STACKS_SIGNAL, RunFolder
from pgsim.record.processes import rank_results
from pgsim.record.state import JobState, read_state
from pgsim.report.stuck import StuckRank
from pgsim.vendors import VENDORS

_SECONDS_FOR_A_STACK = 2
_LOOKS = 10
# The routine waits of torch's watchdogs and monitors.
_HOUSEKEEPING_THREADS = tuple(name for vendor in VENDORS for name in vendor.housekeeping_threads)


def find_stuck_ranks(folder: RunFolder, root: int) -> list[StuckRank]:
    state = read_state(folder)
    alive = {process.pid: process for process in psutil.Process(root).children(recursive=True)}
    ranks = [
        result
        for result in sorted(rank_results(state), key=lambda result: result.rank)
        if result.pid in alive and result.exit_code is None and result.signal is None
    ]
    awaited = {event.process: event.what for event in state.all(events.Awaited)}
    computing = _computing([alive[result.pid] for result in ranks])
    return [
        StuckRank(
            result.rank,
            result.pid,
            _next_timer(state, result.pid),
            state.counters.get(Count.IN_FLIGHT, result.pid) > 0,
            _ask_for_stack(folder, alive[result.pid]),
            computing=result.pid in computing,
            stopped=_status(alive[result.pid]) == psutil.STATUS_STOPPED,
            awaited=awaited.get(result.pid),
        )
        for result in ranks
    ]


def _computing(ranks: list[psutil.Process]) -> set[int]:
    """A thread that computes is ready to run at nearly every look, however loaded the machine."""
    threads = [(rank.pid, thread) for rank in ranks for thread in _threads_under(rank)]
    misses = dict.fromkeys(threads, 0)
    for _ in range(_LOOKS):
        for (pid, thread), count in list(misses.items()):
            if _status(thread) not in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP):
                misses[pid, thread] = count + 1
        misses = {key: count for key, count in misses.items() if count <= _LOOKS // 3}
        time.sleep(0.01)
    return {pid for pid, _ in misses}


def _threads_under(rank: psutil.Process) -> Iterator[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        for process in (rank, *rank.children(recursive=True)):
            yield from (psutil.Process(thread.id) for thread in process.threads())


def _status(process: psutil.Process) -> str | None:
    try:
        return str(process.status())
    except psutil.Error:
        return None


def _next_timer(state: JobState, pid: int) -> float | None:
    timers = (timer for timer in state.all(events.Timer) if timer.process == pid)
    lengths = (t.milliseconds for t in timers if not t.thread.startswith(_HOUSEKEEPING_THREADS))
    return min((length / 1000 for length in lengths), default=None)


def _ask_for_stack(folder: RunFolder, process: psutil.Process) -> str:
    """The ranks share one file, so they are asked in turn."""
    with contextlib.suppress(psutil.Error, OSError), open(folder.stacks, "rb") as stacks:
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
