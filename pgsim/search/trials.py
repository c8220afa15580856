"""Runs the job for a search, with or without faults, and judges each run."""

import math
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from pgsim.base.errors import PgsimError, UsageError
from pgsim.base.words import printable
from pgsim.faults.keys import FILE_CALLS
from pgsim.faults.spec import parse_fault
from pgsim.record import events
from pgsim.record.folder import RunFolder
from pgsim.record.state import JobState, read_state
from pgsim.report.stored import StoredRun, open_stored
from pgsim.report.summary import describe_races
from pgsim.search import sharing
from pgsim.search.code import code_run_in
from pgsim.search.file_points import FileSurvey
from pgsim.search.journal import Journal, Trial
from pgsim.search.judge import Judge, Violation, spinning
from pgsim.search.limits import Cut, Limits
from pgsim.search.points import Point, has_used_every_restart, points_in, recovery_points_in
from pgsim.search.result import OpenTrial
from pgsim.search.runners import Job, Runner, Stopped

# Each of these is a least number of seconds, and a multiple of the clean run's real time.
_SPINNING = 15, 4
_OVERDUE = 20, 5
_GIVEN_UP = 300, 30


class Trials:
    """Making it makes the first clean run."""

    def __init__(
        self, job: Job, judge: Judge, journal: Journal, runner: Runner, say: Callable[[str], None]
    ) -> None:
        self._job, self._judge, self._journal = job, judge, journal
        self._runner, self._say = runner, say
        self._files = sharing.SharedFiles()
        self._longest_pass = 0.0
        self._has_told_of_restarts = False
        self.started = time.monotonic()
        self.unfinished: list[OpenTrial] = []
        self.overdue: list[OpenTrial] = []
        self._clean, state = self._clean_run("clean", "a clean run, to learn the job")
        self.clean_seconds = self._clean.run.real_seconds
        self._usual_points = self.points = points_in(state)
        self.file_survey: FileSurvey | None = None
        if FILE_CALLS in job["survey"]:
            again, second = self._second_clean_run()
            folder = self._clean.run.folder
            self.file_survey = FileSurvey((state, folder), (second, again.run.folder))
            self.points = self.file_survey.points_in(state, folder)
        self.cut_ranks = sorted({event.rank for event in state.all(events.SurveyCut)})

    def require_repeatable(self) -> None:
        """Otherwise every trial would fail, or would start from what the last one left."""
        if errors := self._judge.errors(self._clean.run):
            raise UsageError(f"with no fault at all, {errors[0]}; print less, or use --check")
        if self._judge.same:
            self._judge.same.require_match_in(self._clean.run)
        again, state = self._second_clean_run()
        steps = [_count(points, "step") for points in (self._usual_points, points_in(state))]
        calls = [_count(points, "op=") for points in (self._usual_points, points_in(state))]
        if (steps[0], calls[0]) != (steps[1], calls[1]) and (shared := self._files.handed_on()):
            raise UsageError(
                f"the second clean run read {shared[0]!r}, which the first wrote, and took another "
                f"course; {sharing.ADVICE}"
            )
        if violation := self._judge.violation(again, self._clean):
            raise UsageError(f"with no fault at all, {violation.detail}; see {again.run.folder}")
        if steps[0] != steps[1]:
            raise UsageError(
                f"two clean runs took {steps[0]} and {steps[1]} steps, as if one resumed from the "
                f"other's checkpoint; {sharing.ADVICE}"
            )

    def run(self, specs: list[str], deadline: float) -> Trial:
        """Raises Stopped if the search ends first, or `deadline` comes."""
        hide = self._journal.secrets.hide
        shown, started = list(map(hide, specs)), time.monotonic()
        folder, limits = self._journal.folder_of(shown), self._limits()
        time_left = min(limits.real_seconds, deadline - started)
        try:
            cut, state = self._run(specs, folder, Limits(time_left, limits.thread_seconds))
        except Stopped:
            self.unfinished.append(OpenTrial(shown, "the search was stopped", folder))
            raise
        if cut and cut.reason == "late" and not _has_ended_by_itself(folder):
            if cut.seconds > limits.real_seconds:
                return Trial(shown, False, errors=[self._describe_delay(cut)])
            self._note_unfinished(shown, folder, cut)
            raise Stopped

        stored = open_stored(folder)
        run = stored.run
        fired = all(fault.fired for fault in run.faults)
        violation: Violation | None
        if cut and cut.reason == "spinning" and (run.interrupted_by or stored.flaw):
            violation, errors = spinning(run, cut), []
        else:
            violation, errors = self._judge.violation(stored, self._clean), self._judge.errors(run)
        errors = list(map(hide, errors))
        if violation:
            return Trial(shown, fired, hide(violation.cause), hide(violation.detail), errors)
        if errors:
            return Trial(shown, fired, errors=errors)
        self._longest_pass = max(self._longest_pass, time.monotonic() - started)
        is_single = not any(parse_fault(spec).predecessor for spec in specs)
        points = self._recovery_points_in(state, folder) if fired and is_single else []
        shutil.rmtree(folder)
        return Trial(shown, fired, recovery_points=points)

    def stop(self) -> None:
        self._runner.stop()

    def _scaled(self, limit: tuple[int, int]) -> float:
        least, clean_runs = limit
        return max(least, clean_runs * self.clean_seconds)

    def _limits(self) -> Limits:
        options = self._clean.run.options
        # On a real clock the job's own deadline says when it has hung.
        waiting = options["deadline"] if options["clock"] == "real" else 0
        # A thread that waits for a real device spins by design.
        busy = math.inf if options["hardware"] else self._scaled(_SPINNING)
        return Limits(self._scaled(_GIVEN_UP) + waiting, busy)

    def _note_unfinished(self, faults: list[str], folder: Path, cut: Cut) -> None:
        if cut.seconds > max(self._scaled(_OVERDUE), 2 * self._longest_pass):
            reason = f"{self._describe_delay(cut)}; a larger --budget would tell"
            self.overdue.append(OpenTrial(faults, reason, folder))
        else:
            self.unfinished.append(OpenTrial(faults, "the budget ran out", folder))

    def _describe_delay(self, cut: Cut) -> str:
        return (
            f"it may hang, as it was still running after {cut.seconds:.0f} s, where the clean run "
            f"took {self.clean_seconds:.0f} s"
        )

    def _run(self, specs: list[str], folder: Path, limits: Limits) -> tuple[Cut | None, JobState]:
        shutil.rmtree(folder, ignore_errors=True)
        cut = self._runner.run({**self._job, "faults": specs}, folder, limits)
        return cut, self._take_stock(folder, is_clean=not specs)

    def _take_stock(self, folder: Path, *, is_clean: bool) -> JobState:
        state = read_state(RunFolder(folder))
        self._journal.add_code(code_run_in(state))
        self._files.admit(state, folder, is_clean=is_clean)
        return state

    def _second_clean_run(self) -> tuple[StoredRun, JobState]:
        return self._clean_run("clean-again", "a second, to see it repeat")

    def _recovery_points_in(self, state: JobState, folder: Path) -> list[Point]:
        # A second fault would end even a flawless job.
        if has_used_every_restart(state, self._clean.run.options["restarts"]):
            if not self._has_told_of_restarts:
                self._has_told_of_restarts = True
                self._say("no second fault follows one that takes the last restart; allow more")
            return []
        survey = self.file_survey
        return survey.resume_points_in(state, folder) if survey else recovery_points_in(state)

    def _clean_run(self, name: str, announcement: str) -> tuple[StoredRun, JobState]:
        folder = self._journal.path / name
        if RunFolder(folder).report.exists() and not (stored := open_stored(folder)).run.exit_code:
            return stored, self._take_stock(folder, is_clean=True)
        self._say(announcement)
        _, state = self._run([], folder, Limits(math.inf, math.inf))
        if (run := (stored := open_stored(folder)).run).exit_code:
            if run.errors:
                raise PgsimError(f"with no fault at all, {run.errors[0]}; see {folder}")
            if run.fails_only_for_races:
                races = "\n".join(map(printable, describe_races(run.races)))
                raise UsageError(
                    f"with no fault at all, the job has a race; see {folder}. Mend it, or pass "
                    f"--ignore-race REGEX or --races report\n{races}"
                )
            raise UsageError(
                f"the job {run.outcome} with no fault at all: {run.diagnosis.summary}; see {folder}"
            )
        return stored, state


def _has_ended_by_itself(folder: Path) -> bool:
    """It may have done so just as it was cut."""
    return RunFolder(folder).report.exists() and not open_stored(folder).run.interrupted_by


def _count(points: list[Point], place: str) -> int:
    return sum(point.place.startswith(place) for point in points)
