"""Whether a trial kept the property, and if not, what its failure has in common with others."""

import math
import os
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pgsim.base.process_tree import ProcessTree
from pgsim.base.secrets import Secrets
from pgsim.base.words import first_line
from pgsim.diagnosis.findings import OUTGREW_THE_HOST, Finding, at
from pgsim.diagnosis.races import RACE, describe_fix, gist_of
from pgsim.diagnosis.stragglers import STRAGGLER
from pgsim.diagnosis.values import VALUES
from pgsim.job.environment import with_own_programs
from pgsim.record.history import History
from pgsim.report.run import Run
from pgsim.report.sameness import Same
from pgsim.report.stored import StoredRun
from pgsim.search.limits import Cut

PROPERTIES = ("completes", "never-hangs")
_SECONDS_FOR_A_CHECK = 600
_REFUSAL = "pgsim does not simulate"

Check = Callable[[Run, Run], object]
"""Gets the trial and the clean run. It fails by raising AssertionError or returning False."""


@dataclass(frozen=True)
class Violation:
    cause: str
    """The same for failures that look like one bug."""
    detail: str


@dataclass(frozen=True)
class Judge:
    property: str
    same: Same | None
    check: str | Check | None
    secrets: Secrets

    def violation(self, trial: StoredRun, clean: StoredRun) -> Violation | None:
        run, wrong = trial.run, None
        if run.diagnosis.summary == OUTGREW_THE_HOST:
            return None
        if run.outcome == "hung":
            symptom, detail = "the job hangs", ""
        elif run.outcome == "failed":
            if self.property == "never-hangs" or _died_of_a_refusal(run):
                return None
            symptom, detail = "the job fails", ""
        elif run.races and run.options["races"] == "fail":
            gist = gist_of(run.races[0])
            return Violation(f"a race: {gist}", f"{gist}; {describe_fix(run.races[0])}")
        elif wrong := self._wrong_value(trial, clean):
            symptom, detail = "the result is wrong", wrong.summary
        elif detail := self._difference(run, clean.run) or self._failed_check(run, clean.run):
            symptom = "the result is wrong"
        else:
            return None
        if reaction := _reaction(run, clean.run) or wrong:
            # One bug can end in any of the symptoms, by where the fault strikes.
            return Violation(_name_of_bug(reaction), f"{symptom}: {reaction.summary}")
        cause = f"{symptom} after a restart" if run.attempts > 1 else symptom
        # A race that came earlier is the first cause, but failures differ by what followed it.
        others = [finding for finding in run.diagnosis.findings if finding.cause is not RACE]
        first = others[0] if run.diagnosis.cause is RACE and others else run.diagnosis
        if run.outcome != "completed":
            cause += f" ({first.cause.replace('_', ' ')})"
        return Violation(cause, f"{symptom}: {detail or first.summary}")

    def errors(self, run: Run) -> list[str]:
        """Why the run cannot be judged, other than that a fault did not fire."""
        unfired = [fault.spec for fault in run.faults if not fault.fired]
        errors = [error for error in run.errors if not any(spec in error for spec in unfired)]
        if self.same and (obstacle := self.same.obstacle(run)):
            errors.append(obstacle)
        return errors

    def _wrong_value(self, trial: StoredRun, clean: StoredRun) -> Finding | None:
        """The first that the clean run lacks, unless the job started afresh and was rid of it."""
        for finding in _new_findings(trial.run, clean.run):
            if not finding.cause.spoils_result:
                continue
            last_round = trial.history.rounds[-1].members.values()
            if min(member.start for member in last_round) <= finding.seconds:
                return finding
            if finding.cause is VALUES:
                alike = _ends_alike(trial.history, clean.history)
                if alike is False or (alike is None and not (self.same or self.check)):
                    return finding
        return None

    def _difference(self, run: Run, clean: Run) -> str:
        return self.same.difference(run, clean, self._brief) if self.same else ""

    def _brief(self, text: str) -> str:
        return first_line(self.secrets.hide(text))

    def _failed_check(self, run: Run, clean: Run) -> str:
        if isinstance(self.check, str):
            return self._brief(_failed_command(self.check, run, clean))
        try:
            has_failed = self.check is not None and self.check(run, clean) is False
        except AssertionError as error:
            return f"the check failed: {self._brief(str(error))}"
        return "the check returned False" if has_failed else ""


def spinning(run: Run, cut: Cut) -> Violation:
    """The interrupt's traceback says where the thread was."""
    who, where = f"process {cut.pid}", ""
    for rank in run.ranks:
        if rank.pid == cut.pid:
            who, where = f"rank {rank.rank}", at(rank.exception.source) if rank.exception else ""
    busy = f"a thread of {who} was still busy{where} after {cut.seconds:.0f} s of CPU time"
    return Violation("the job spins", f"the job hangs: {busy}")


def _failed_command(command: str, run: Run, clean: Run) -> str:
    """The folders go in the environment, so that no path is ever read as part of the command."""
    environment = {**os.environ, "PGSIM_TRIAL": str(run.folder), "PGSIM_CLEAN": str(clean.folder)}
    with tempfile.TemporaryFile() as output:
        streams = subprocess.DEVNULL, output.fileno(), output.fileno()
        with ProcessTree(
            ["sh", "-c", command], with_own_programs(environment), streams, cwd=Path(run.cwd)
        ) as tree:
            try:
                status = tree.wait(_SECONDS_FOR_A_CHECK)
            except subprocess.TimeoutExpired:
                return f"the check was still running after {_SECONDS_FOR_A_CHECK} s"
        output.seek(0)
        last = output.read().decode(errors="replace").strip().rpartition("\n")[2]
    if not status:
        return ""
    return f"the check exited with {status}" + (f": {last}" if last else "")


def _died_of_a_refusal(run: Run) -> bool:
    """That is a gap in pgsim, and says nothing of the job."""
    messages = (rank.exception.message for rank in run.ranks if rank.exception)
    return bool(run.errors and run.unsimulated) and any(_REFUSAL in text for text in messages)


def _new_findings(run: Run, clean: Run) -> list[Finding]:
    def likeness(finding: Finding) -> object:
        calls = [*finding.calls, *(wait.call for wait in finding.waits)]
        return finding.cause, finding.gist, frozenset((call.op, call.source) for call in calls)

    usual = set(map(likeness, clean.diagnosis.findings))
    return [finding for finding in run.diagnosis.findings if likeness(finding) not in usual]


def _ends_alike(trial: History, clean: History) -> bool | None:
    """Whether each rank ended with the same parameters. None if the record does not show it."""
    ours, theirs = ({m.rank: m.steps for m in h.members if m.steps} for h in (trial, clean))
    verdicts = []
    for rank in ours.keys() & theirs.keys():
        # A step has no checksum if the device was busy. A restart numbers its steps anew.
        for one, other in zip(ours[rank][::-1], theirs[rank][::-1], strict=False):
            if one.fingerprint is not None and other.fingerprint is not None:
                verdicts.append(one.fingerprint == other.fingerprint)
                break
    return all(verdicts) if verdicts else None


def _reaction(run: Run, clean: Run) -> Finding | None:
    """The first thing that went wrong and that no fault did directly."""
    firings = [firing for fault in run.faults for firing in fault.firings]

    def is_direct(finding: Finding) -> bool:
        struck = any(
            rank.attempt == finding.attempt
            and rank.rank == firing.rank
            and (rank.started_seconds or 0) <= firing.seconds <= (rank.ended_seconds or math.inf)
            for rank in run.ranks
            for firing in firings
        )
        return struck and finding.cause.is_direct

    findings = [
        finding
        for finding in _new_findings(run, clean)
        # The job may have been rid of a wrong value, so `_wrong_value` judges those.
        if finding.cause not in (STRAGGLER, VALUES, RACE) and not is_direct(finding)
    ]
    return min(findings, key=lambda finding: finding.attempt, default=None)


def _name_of_bug(finding: Finding) -> str:
    return finding.cause.bug or finding.gist or f"the cause is {finding.cause}"
