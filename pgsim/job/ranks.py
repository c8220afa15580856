"""Works out from the event log which processes were ranks, and how each ended."""

import signal
from collections import Counter
from dataclasses import dataclass
from typing import Any

from pgsim.job.state import JobState


@dataclass(frozen=True)
class RankResult:
    """Both `exit_code` and `signal` are None if a launcher hid how the process ended."""

    rank: int
    attempt: int
    pid: int
    exit_code: int | None
    signal: str | None
    value: Any = None
    """What the function of `pgsim.spawn` returned."""


@dataclass
class _Process:
    pid: int
    rank: int | None = None
    joined: bool = False
    """Whether the rank comes from its first group, which counts for more than a launcher's word."""
    return_code: int | None = None


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIG{number}"


def rank_results(state: JobState) -> list[RankResult]:
    attempts: Counter[int] = Counter()
    results = []
    for process in _processes(state):
        code = process.return_code
        exit_code, name = (None, signal_name(-code)) if code and code < 0 else (code, None)
        if (rank := process.rank) is not None:
            attempts[rank] += 1
            results.append(RankResult(rank, attempts[rank], process.pid, exit_code, name))
    return sorted(results, key=lambda result: (result.attempt, result.rank))


def _processes(state: JobState) -> list[_Process]:
    everyone: list[_Process] = []
    # An id belongs to a new process once the old one has ended.
    alive: dict[int, _Process] = {}
    for event in state.events:
        pid = event["pid"]
        if event["event"] == "exit" and pid in alive:
            alive.pop(pid).return_code = event["returncode"]
        if event["event"] not in ("launched", "rank"):
            continue
        if pid not in alive:
            alive[pid] = _Process(pid)
            everyone.append(alive[pid])
        if not alive[pid].joined:
            alive[pid].rank, alive[pid].joined = event["rank"], event["event"] == "rank"
        # A launched process whose child took the rank was only a wrapper.
        ancestor = alive.get(int(event.get("launched", "").partition("@")[2] or 0))
        if ancestor is not None and not ancestor.joined:
            ancestor.rank = None
    return everyone
