"""The places at which a job can take a fault, as a run of it shows them."""

import ast
import contextlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pgsim.record import events
from pgsim.record.processes import Process, rank_processes
from pgsim.record.state import JobState

# torch.save has opened its file, and so emptied it, by the time it calls the first of these.
_CHECKPOINT_FUNCTIONS = (
    "torch.serialization:_save",
    "torch.serialization:load",
    "torch.distributed.checkpoint.filesystem:_write_item",
    "torch.distributed.checkpoint.filesystem:finish",
    "torch.distributed.checkpoint.filesystem:read_data",
)


@dataclass(frozen=True, order=True)
class Point:
    """The `nth` time that a rank comes to a place. At the start of a step, `nth` is the step."""

    place: str
    """`step`, or keys such as `phase=backward`, `op=all_reduce` or `io=sync path=*.pt`."""
    nth: int
    rank: int
    attempt: int = 1
    host: int = 0
    is_held: bool = False
    """Whether a rank that is to die here first waits, so that the others get as far as they can."""

    @property
    def keys(self) -> str:
        where = f"step={self.nth}" if self.place == "step" else f"{self.place} nth={self.nth}"
        attempt = f" attempt={self.attempt}" if self.attempt > 1 else ""
        return f"rank={self.rank} {where}{attempt}"


def functions_to_watch(command: Sequence[str], cwd: Path, given: Iterable[str]) -> list[str]:
    """Those that save and load checkpoints, and the top-level ones of the command's scripts."""
    found = [*_CHECKPOINT_FUNCTIONS, *given]
    for script in _scripts_of(command, cwd):
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            definitions = ast.parse(script.read_bytes()).body
            found += [f"__main__:{d.name}" for d in definitions if isinstance(d, ast.FunctionDef)]
    return list(dict.fromkeys(found))


def _scripts_of(command: Sequence[str], cwd: Path) -> Iterator[Path]:
    for word in command:
        if word.endswith(".py"):
            yield cwd / word
        elif {"-m", "--module"} & set(command) and re.fullmatch(r"\w[\w.-]*", word):
            module = word.replace(".", "/")
            yield from (cwd / f"{module}.py", cwd / module / "__main__.py")


def points_in(state: JobState) -> list[Point]:
    """Those of each rank's first process."""
    return [
        point
        for process in rank_processes(state)
        if process.result.attempt == 1
        for point in _points_of(process.all(events.Moment), 1, host_of(process))
    ]


def recovery_points_in(state: JobState) -> list[Point]:
    """From the first sign of recovery on each rank to the end of its first step after that."""
    if not (fired := state.all(events.Fired)):
        return []
    processes = rank_processes(state)
    was_restarted = any(process.result.attempt > 1 for process in processes)
    points = []
    for process in processes:
        if process.result.attempt == 1 + was_restarted:
            later = [m for m in process.all(events.Moment) if m.time > fired[0].time]
            steps = [index for index, moment in enumerate(later) if moment.key == "step"]
            first_step = later[: steps[1] if len(steps) > 1 else None]
            points += _points_of(first_step, 1 + was_restarted, host_of(process))
    return points


def has_used_every_restart(state: JobState, restarts: int) -> bool:
    """Those of torchrun, and the given number of `--restarts`. A job's own loop is not seen."""
    left = [last.count for last in state.all(events.RestartsLeft)[-1:]]
    if requeued := len(state.all(events.AttemptKeeper)):
        left.append(restarts + 1 - requeued)
    return 0 in left and not any(left)


def host_of(process: Process) -> int:
    return next((placing.host for placing in reversed(process.all(events.Placed))), 0)


def _points_of(moments: Iterable[events.Moment], attempt: int, host: int) -> list[Point]:
    seen: Counter[str] = Counter()
    points = []
    for moment in moments:
        if (key := moment.key) != "step":
            seen[place := f"{key}={getattr(moment, key)}"] += 1
            points.append(Point(place, seen[place], moment.rank, attempt, host))
        elif moment.step:
            points.append(Point("step", moment.step, moment.rank, attempt, host))
    return list(dict.fromkeys(points))
