"""The search itself: trials, second faults, and one minimal plan for each cause."""

import itertools
import json
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path

from pgsim.errors import UsageError
from pgsim.job.folder import RunFolder
from pgsim.job.report import Run
from pgsim.job.state import read_state
from pgsim.job.stored import load
from pgsim.search import choices as choosing
from pgsim.search.choices import Choice, specs_of
from pgsim.search.journal import Journal, Trial
from pgsim.search.judge import Judge
from pgsim.search.points import Point, points_in, recovery_points_in
from pgsim.search.runners import Job, Runner, Stopped
from pgsim.search.shrink import Choices, shrink

# One in this many of the faults that a job survives is tried again with a second one.
_SECOND_FAULT_INTERVAL = 3
# A job that spins never looks hung to the clock.
_LEAST_SECONDS_FOR_A_TRIAL = 300
_CLEAN_RUNS_FOR_A_TRIAL = 30
# A worker may take a Ctrl-C, and its handler runs only once the main thread wakes.
_SECONDS_BETWEEN_WAKES = 0.05


@dataclass
class Bug:
    cause: str
    detail: str
    faults: list[str]
    """The smallest plan that was found to show it."""
    folder: Path
    """Of that plan's run, for `pgsim report` and `pgsim replay`."""
    is_minimal: bool = False
    """False if the search ended before it was shrunk."""
    trials: int = 0


@dataclass
class Exploration:
    folder: Path
    seed: int
    points: list[Point]
    bugs: list[Bug] = field(default_factory=list)
    trials: int = 0
    unfired: int = 0
    """Trials that prove nothing, as a fault did not fire."""
    is_exhausted: bool = False
    """Whether every single fault has been tried."""


class Search:
    def __init__(
        self, job: Job, judge: Judge, journal: Journal, runner: Runner, say: Callable[[str], None]
    ) -> None:
        self._job, self._judge, self._journal = job, judge, journal
        self._runner, self._say = runner, say
        self._lock = threading.Lock()
        self._bugs: dict[str, Bug] = {}
        self._running: dict[tuple[str, ...], threading.Lock] = {}
        self._started = time.monotonic()
        self._trials_left = 0
        self._kinds: Mapping[str, float] = {}
        self._clean = self._clean_run("clean")
        self.result = Exploration(journal.path, job["seed"], _points_of(self._clean))

    def require_repeatable(self) -> None:
        """Otherwise every trial would fail, or would start from what the last one left."""
        if self._judge.same and not self._judge.matches(self._clean):
            raise UsageError(
                f"same is {self._judge.same.pattern!r}, which matches nothing in the output of "
                f"the clean run; see {RunFolder(self._clean.folder).output}"
            )
        again = self._clean_run("clean-again")
        if violation := self._judge.violation(again, self._clean):
            raise UsageError(f"with no fault at all, {violation.detail}; see {again.folder}")
        steps = [
            sum(p.place == "step" for p in ps) for ps in (self.result.points, _points_of(again))
        ]
        if steps[0] != steps[1]:
            raise UsageError(
                f"two clean runs took {steps[0]} and {steps[1]} steps; if the job resumes from a "
                "checkpoint, give it {PGSIM_SCRATCH} as that folder, which is new for each trial"
            )

    def run(self, kinds: Mapping[str, float], *, workers: int, seconds: float, trials: int) -> None:
        """`trials` counts those from before an interruption too, and `seconds` does not."""
        self._kinds, self._trials_left = kinds, trials - len(self._journal.trials)
        firsts = enumerate(self._order(self.result.points, self.result.seed))
        with ThreadPoolExecutor(workers) as pool:
            tasks = [pool.submit(self._work, firsts) for _ in range(workers)]
            try:
                _wait_for_end_or_error(tasks, self._started + seconds)
            finally:
                self._runner.stop()
                wait(tasks)
                self.result.is_exhausted = all(not t.exception() and t.result() for t in tasks)
                self._sum_up()
        for task in tasks:
            task.result()

    def _order(self, points: list[Point], seed: int) -> Iterator[Choice]:
        order = choosing.covering if len(set(self._kinds.values())) == 1 else choosing.weighted
        return order(points, self._kinds, seed)

    def _work(self, firsts: Iterator[tuple[int, Choice]]) -> bool:
        """Returns whether there was nothing left to try."""
        try:
            while True:
                with self._lock:
                    index, first = next(firsts, (0, None))
                if first is None:
                    return True
                trial = self._try_and_shrink((first,))
                if trial.fired and not trial.cause and index % _SECOND_FAULT_INTERVAL == 0:
                    seconds = self._order(trial.recovery_points, self.result.seed + index)
                    for second in itertools.islice(seconds, 1):
                        self._try_and_shrink((first, second))
        except Stopped:
            return False

    def _try_and_shrink(self, choices: Choices) -> Trial:
        found = [choices]
        first = self._try(choices)
        while found:
            trial = self._try(plan := found.pop())
            with self._lock:
                if not trial.cause or trial.cause in self._bugs:
                    continue
                bug = self._bugs[trial.cause] = self._bug_from(trial)

            def fails(smaller: Choices, cause: str = trial.cause) -> bool:
                found.append(smaller)  # It may show another bug.
                return self._try(smaller).cause == cause

            for smaller in shrink(plan, self.result.points, fails):
                bug = self._bugs[bug.cause] = self._bug_from(self._try(smaller))
            bug.is_minimal = True
        return first

    def _bug_from(self, trial: Trial) -> Bug:
        return Bug(
            trial.cause or "", trial.detail, trial.faults, self._journal.folder_of(trial.faults)
        )

    def _try(self, choices: Choices) -> Trial:
        key = tuple(specs := specs_of(choices))
        with self._running.setdefault(key, threading.Lock()):
            if key not in self._journal.trials:
                with self._lock:
                    if self._trials_left <= 0:
                        raise Stopped
                    self._trials_left -= 1
                self._journal.add(trial := self._run_trial(specs))
                verdict = trial.detail or ("ok" if trial.fired else "did not fire")
                elapsed, count = time.monotonic() - self._started, len(self._journal.trials)
                self._say(f"[{elapsed:3.0f} s] trial {count}: {' + '.join(specs)}: {verdict}")
        return self._journal.trials[key]

    def _run_trial(self, specs: list[str]) -> Trial:
        limit = max(_LEAST_SECONDS_FOR_A_TRIAL, _CLEAN_RUNS_FOR_A_TRIAL * self._clean.real_seconds)
        run = self._run(specs, self._journal.folder_of(specs), limit)
        if run.errors:
            trial = Trial(specs, run.outcome, False, None, "", [])
        elif violation := self._judge.violation(run, self._clean):
            return Trial(specs, run.outcome, True, violation.cause, violation.detail, [])
        else:
            points = (
                recovery_points_in(read_state(RunFolder(run.folder))) if len(specs) == 1 else []
            )
            trial = Trial(specs, run.outcome, True, None, "", points)
        shutil.rmtree(run.folder)
        return trial

    def _run(self, specs: list[str], folder: Path, seconds: float | None) -> Run:
        shutil.rmtree(folder, ignore_errors=True)
        try:
            self._runner.run({**self._job, "faults": specs}, folder, seconds)
        except Stopped:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return load(folder)

    def _clean_run(self, name: str) -> Run:
        folder = self._journal.path / name
        if (folder / "report.json").exists() and not (run := load(folder)).exit_code:
            return run
        self._say(
            "a clean run, to learn the job" if name == "clean" else "a second, to see it repeat"
        )
        if (run := self._run([], folder, None)).exit_code:
            reason = run.errors[0] if run.errors else run.diagnosis.summary
            raise UsageError(f"the job {run.outcome} with no fault at all: {reason}; see {folder}")
        return run

    def _sum_up(self) -> None:
        trials, result = list(self._journal.trials.values()), self.result
        for trial in trials:
            if trial.cause:
                self._bugs.setdefault(trial.cause, self._bug_from(trial)).trials += 1
        result.bugs = list(self._bugs.values())
        result.trials, result.unfired = len(trials), sum(not trial.fired for trial in trials)
        fields = {
            **vars(result),
            "points": len(result.points),
            "bugs": list(map(vars, result.bugs)),
        }
        RunFolder(result.folder).write(
            "bugs.json", json.dumps(fields, indent=2, default=str) + "\n"
        )


def _wait_for_end_or_error(tasks: list[Future[bool]], deadline: float) -> None:
    while (left := deadline - time.monotonic()) > 0:
        done, running = wait(tasks, min(left, _SECONDS_BETWEEN_WAKES), FIRST_EXCEPTION)
        if not running or any(task.exception() for task in done):
            return


def _points_of(run: Run) -> list[Point]:
    return points_in(read_state(RunFolder(run.folder)))
