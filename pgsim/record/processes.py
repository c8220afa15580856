"""Works out from the event log which processes were ranks, and how each ended."""

import functools
import signal
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pgsim.record import events
from pgsim.record.events import Event
from pgsim.record.folder import RunFolder
from pgsim.record.output import text_of
from pgsim.record.spawned import unpickle
from pgsim.record.state import E, JobState

# A signal that comes this soon after a firing that kills is that fault's.
_SECONDS_FOR_A_FAULT_TO_KILL = 5
# The kernel or libc raises these in a process for what it did.
_OWN_SIGNALS = {"SIGABRT", "SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGPIPE", "SIGALRM"}


@dataclass(frozen=True)
class RankException:
    type: str
    message: str
    source: str
    """The innermost file and line that is not torch's or Python's own."""
    traceback: str
    assertion: str | None = None
    """A failed assertion that it is, or that it interrupted."""


@dataclass(frozen=True)
class RankResult:
    """Both `exit_code` and `signal` are None if a launcher hid how the process ended."""

    rank: int
    attempt: int
    pid: int
    exit_code: int | None
    signal: str | None
    signal_sender: str | None = None
    """fault, launcher, scheduler, pgsim, itself, outside, "rank N" or "process N"."""
    exception: RankException | None = None
    started_seconds: float | None = None
    ended_seconds: float | None = None
    folder: Path | None = field(default=None, repr=False, compare=False)
    """The run's."""
    peak_device_bytes: int | None = None
    """The most that its allocator held on one simulated device."""

    @property
    def output_file(self) -> Path | None:
        return self.folder and RunFolder(self.folder).output_of(self.pid)

    @property
    def output(self) -> str:
        """What this process, and those that it forked, wrote to stdout and stderr."""
        return text_of(self.output_file) if self.output_file else ""

    @functools.cached_property
    def value(self) -> Any:
        """What the function of `pgsim.spawn` returned. It is unpickled when first asked for."""
        path = self.folder and RunFolder(self.folder).value_of(self.pid)
        return unpickle(path.read_bytes()) if path and path.exists() else None

    @property
    def has_failed(self) -> bool:
        if self.exit_code is None and self.signal is None:
            return self.exception is not None
        return self.exit_code != 0


class SentSignal(NamedTuple):
    seconds: float
    name: str
    sender: str
    takes_host: bool = False


@dataclass
class Process:
    pid: int
    rank: int | None = None
    joined: bool = False
    """Whether the rank comes from its first group, which counts for more than a launcher's word."""
    lineage: events.Lineage = field(default_factory=lambda: events.Lineage(0, []))
    events: list[Event] = field(default_factory=list)
    signals: list[SentSignal] = field(default_factory=list)
    result: RankResult = field(init=False)

    def all(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIG{number}"


def rank_results(state: JobState, folder: RunFolder | None = None) -> list[RankResult]:
    return [process.result for process in rank_processes(state, folder)]


def rank_processes(state: JobState, folder: RunFolder | None = None) -> list[Process]:
    attempts: Counter[int] = Counter()
    processes = []
    for process in _processes(state):
        if (rank := process.rank) is not None:
            attempts[rank] += 1
            process.result = _result_of(process, rank, attempts[rank], state, folder)
            processes.append(process)
    return sorted(processes, key=lambda process: (process.result.attempt, process.result.rank))


def _result_of(
    process: Process, rank: int, attempt: int, state: JobState, folder: RunFolder | None
) -> RankResult:
    end = next(iter(process.all(events.Exit)), None)
    code = end.returncode if end else None
    if process.all(events.Returned) and all(s.sender != "fault" for s in process.signals):
        code = 0
    exit_code, name = (None, signal_name(-code)) if code and code < 0 else (code, None)
    unseen = "itself" if name in _OWN_SIGNALS else "outside"
    return RankResult(
        rank,
        attempt,
        process.pid,
        exit_code,
        name,
        signal_sender=name and next((s.sender for s in process.signals if s.name == name), unseen),
        exception=_exception_of(process),
        started_seconds=state.seconds(process.events[0]),
        ended_seconds=state.seconds(end) if end else None,
        folder=folder.path if folder else None,
        peak_device_bytes=state.peak_bytes.get(process.pid),
    )


def _exception_of(process: Process) -> RankException | None:
    """The one that ended the process, or that it was still unwinding from."""
    last = None
    for event in process.events:
        if isinstance(event, events.Raised):
            last = event
        elif last and not last.uncaught and _shows_recovery(event):
            last = None
    if last is None:
        return None
    return RankException(last.type, last.message, last.source, last.traceback, last.assertion)


def _shows_recovery(event: Event) -> bool:
    is_clean_exit = isinstance(event, events.Exit) and not event.returncode
    return is_clean_exit or isinstance(event, events.Unwound)


def _processes(state: JobState) -> list[Process]:
    everyone: list[Process] = []
    # An id belongs to a new process once the old one has ended.
    alive: dict[int, Process] = {}
    for event in state.events:
        pid = event.pid
        if isinstance(event, events.Signal):
            _deliver(event, alive, state)
            continue
        if pid not in alive and isinstance(event, events.Launched | events.Lineage | events.Rank):
            everyone.append(alive.setdefault(pid, Process(pid)))
        if (process := alive.get(pid)) is None:
            continue
        process.events.append(event)
        if isinstance(event, events.Exit):
            del alive[pid]
        elif isinstance(event, events.Lineage):
            process.lineage = event
        elif (
            isinstance(event, events.Launched | events.Joining | events.Rank) and not process.joined
        ):
            process.rank, process.joined = event.rank, isinstance(event, events.Rank)
        if isinstance(event, events.Rank):
            # A launched process whose child took the rank was only a wrapper.
            ancestor = alive.get(int(event.launched.partition("@")[2] or 0))
            if ancestor is not None and not ancestor.joined:
                ancestor.rank = None
    return everyone


def _deliver(event: events.Signal, alive: dict[int, Process], state: JobState) -> None:
    pid, sender, seconds = event.pid, alive.get(event.pid), state.seconds(event)
    fired = [firing for firing in sender.all(events.Fired) if firing.kills] if sender else []
    is_planned = bool(fired) and seconds - state.seconds(fired[-1]) < _SECONDS_FOR_A_FAULT_TO_KILL
    for target in alive.values():
        if event.target not in (target.pid, -target.lineage.group):
            continue
        if is_planned:
            name = "fault"
        elif pid == target.pid:
            name = "itself"
        elif pid in state.schedulers:
            name = "scheduler"
        elif pid == state.keeper:
            name = "pgsim"
        elif sender and sender.joined:
            name = f"rank {sender.rank}"
        else:
            name = "launcher" if pid in target.lineage.ancestors else f"process {pid}"
        takes_host = is_planned and bool(fired[-1].whole_host)
        target.signals.append(SentSignal(seconds, signal_name(event.signal), name, takes_host))
