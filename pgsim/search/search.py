"""The search itself: trials, second faults, and one minimal plan for each cause."""

import json
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait

from pgsim.record.folder import write_whole
from pgsim.search import choices as choosing
from pgsim.search.choices import Choice, specs_of
from pgsim.search.journal import Journal, Trial
from pgsim.search.points import Point
from pgsim.search.result import Bug, Exploration, OpenTrial
from pgsim.search.runners import Stopped
from pgsim.search.shrink import Choices, shrink
from pgsim.search.trials import Trials

# One in this many of the faults that a job survives is tried again with a second one.
_SECOND_FAULT_INTERVAL = 3
# A worker may take a Ctrl-C, and its handler runs only once the main thread wakes.
_SECONDS_BETWEEN_WAKES = 0.05
# Trials end by themselves when the budget does, unless they are waiting in Ray's queue.
_SECONDS_TO_WIND_UP = 40


class Search:
    def __init__(self, trials: Trials, journal: Journal, say: Callable[[str], None]) -> None:
        self._trials, self._journal, self._say = trials, journal, say
        self._lock = threading.Lock()
        self._bugs: dict[str, Bug] = {}
        self._sizes: dict[str, int] = {}
        """For each bug, the number of faults in its plan."""
        self._running: dict[tuple[str, ...], threading.Lock] = {}
        self._tried_in_resumes: set[object] = set()
        self._trials_left = 0
        self._deadline = math.inf
        self._kinds: Mapping[str, float] = {}
        seed = journal.settings["seed"]
        self.result = Exploration(journal.path, seed, trials.points, trials.cut_ranks)

    def run(self, kinds: Mapping[str, float], *, workers: int, seconds: float, trials: int) -> None:
        """`trials` counts those from before an interruption too, and `seconds` does not."""
        self._kinds, self._trials_left = kinds, trials - len(self._journal.trials)
        self._deadline = self._trials.started + seconds
        firsts = enumerate(self._order(self.result.points, self.result.seed))
        with ThreadPoolExecutor(workers) as pool:
            tasks = [pool.submit(self._work, firsts) for _ in range(workers)]
            try:
                _wait_for_end_or_error(tasks, self._deadline + _SECONDS_TO_WIND_UP)
            finally:
                self._trials.stop()
                wait(tasks)
                has_tried_all = all(not task.exception() and task.result() for task in tasks)
                self.result.is_exhausted = has_tried_all and not self.result.cut_ranks
                self._sum_up()
        for task in tasks:
            task.result()

    def _order(self, points: list[Point], seed: int) -> Iterator[Choice]:
        if self._trials.file_survey:
            return choosing.distinct_first(points, self._kinds, seed)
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
                if not trial.cause and (second := self._second_fault(trial, index)):
                    self._try_and_shrink((first, second))
        except Stopped:
            return False

    def _second_fault(self, trial: Trial, index: int) -> Choice | None:
        if index % _SECOND_FAULT_INTERVAL:
            return None
        seconds = self._order(trial.recovery_points, self.result.seed + index)
        if not self._trials.file_survey:
            return next(seconds, None)
        # Only a trial shows the calls of a resume, and each distinct one is tried once.
        with self._lock:
            second = next((c for c in seconds if c.likeness not in self._tried_in_resumes), None)
            self._tried_in_resumes.add(second and second.likeness)
        return second

    def _try_and_shrink(self, choices: Choices) -> Trial:
        found = [choices]
        first = self._try(choices)
        while found:
            trial = self._try(plan := found.pop())
            with self._lock:
                # One fault that does what two did before is the better plan.
                if not trial.cause or self._sizes.get(trial.cause, math.inf) <= len(plan):
                    continue
                self._sizes[trial.cause] = len(plan)
                bug = self._bugs[trial.cause] = self._bug_from(trial)

            def fails(smaller: Choices, cause: str = trial.cause) -> bool:
                found.append(smaller)  # It may show another bug.
                return self._try(smaller).cause == cause

            for smaller in shrink(plan, self.result.points, fails):
                bug = self._bug_from(self._try(smaller))
                with self._lock:
                    if len(smaller) <= self._sizes[bug.cause]:
                        self._bugs[bug.cause], self._sizes[bug.cause] = bug, len(smaller)
            bug.is_minimal = True
        return first

    def _bug_from(self, trial: Trial) -> Bug:
        return Bug(
            trial.cause or "", trial.detail, trial.faults, self._journal.folder_of(trial.faults)
        )

    def _key_of(self, choices: Choices) -> tuple[str, ...]:
        return tuple(map(self._journal.secrets.hide, specs_of(choices)))

    def _try(self, choices: Choices) -> Trial:
        key = self._key_of(choices)
        with self._running.setdefault(key, threading.Lock()):
            if key not in self._journal.trials:
                with self._lock:
                    if self._trials_left <= 0 or time.monotonic() >= self._deadline:
                        raise Stopped
                    self._trials_left -= 1
                self._journal.add(trial := self._trials.run(specs_of(choices), self._deadline))
                elapsed, count = time.monotonic() - self._trials.started, len(self._journal.trials)
                self._say(f"[{elapsed:3.0f} s] trial {count}: {' + '.join(key)}: {_verdict(trial)}")
        return self._journal.trials[key]

    def _sum_up(self) -> None:
        trials, result = list(self._journal.trials.values()), self.result
        for trial in trials:
            if trial.cause:
                self._bugs.setdefault(trial.cause, self._bug_from(trial)).trials += 1
            folder = self._journal.folder_of(trial.faults)
            result.errors += [OpenTrial(trial.faults, error, folder) for error in trial.errors]
        result.errors += self._trials.overdue
        result.bugs, result.unfinished = list(self._bugs.values()), self._trials.unfinished
        result.trials = len(trials)
        result.conclusive = sum(trial.is_conclusive for trial in trials)
        result.unfired = sum(not (trial.fired or trial.cause or trial.errors) for trial in trials)

        conclusive = {tuple(trial.faults) for trial in trials if trial.is_conclusive}
        singles = list(choosing.single_faults(result.points, self._kinds))
        covered = [choice for choice in singles if self._key_of((choice,)) in conclusive]
        result.single_faults, result.single_faults_covered = len(singles), len(covered)
        result.points_covered = len({choice.point for choice in covered})
        fields = self._journal.secrets.hide_in(result.to_fields())
        write_whole(result.folder / "bugs.json", json.dumps(fields, indent=2) + "\n")


def _verdict(trial: Trial) -> str:
    if trial.cause:
        return trial.detail
    if trial.errors:
        return f"error: {trial.errors[0]}"
    return "ok" if trial.fired else "did not fire"


def _wait_for_end_or_error(tasks: list[Future[bool]], deadline: float) -> None:
    while (left := deadline - time.monotonic()) > 0:
        done, running = wait(tasks, min(left, _SECONDS_BETWEEN_WAKES), FIRST_EXCEPTION)
        if not running or any(task.exception() for task in done):
            return
