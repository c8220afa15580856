"""Whether a trial kept the property, and if not, what its failure has in common with others."""

import math
import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pgsim.diagnosis.findings import Finding
from pgsim.job.environment import with_own_programs
from pgsim.job.process_tree import ProcessTree
from pgsim.job.report import Run
from pgsim.words import first_line

PROPERTIES = ("completes", "never-hangs")
_SECONDS_FOR_A_CHECK = 600
# A fault brings these about by itself, so they say nothing of what the job made of it.
_DIRECT_CAUSES = ("signal", "exit", "device_error", "comm_error", "silent_device", "stuck_watchdog")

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
    same: re.Pattern[str] | None
    check: str | Check | None

    def violation(self, run: Run, clean: Run) -> Violation | None:
        if run.outcome == "hung" or run.interrupted_by:
            symptom, detail = "the job hangs", ""
        elif run.outcome == "failed":
            if self.property == "never-hangs":
                return None
            symptom, detail = "the job fails", ""
        elif detail := self._difference(run, clean) or self._failed_check(run, clean):
            symptom = "the result is wrong"
        else:
            return None
        if reaction := _reaction(run):
            # One bug can end in any of the symptoms, by where the fault strikes.
            return Violation(_generalised(reaction), f"{symptom}: {reaction.summary}")
        cause = symptom + " after a restart" * (run.attempts > 1)
        if run.outcome != "completed":
            cause += f" ({run.diagnosis.cause.replace('_', ' ')})"
        return Violation(cause, f"{symptom}: {detail or run.diagnosis.summary}")

    def matches(self, run: Run) -> set[str]:
        return {match[0] for match in self.same.finditer(run.output)} if self.same else set()

    def _difference(self, run: Run, clean: Run) -> str:
        if (found := self.matches(run)) == (wanted := self.matches(clean)):
            return ""
        printed = first_line(repr(min(found - wanted))) if found - wanted else "nothing"
        return f"it printed {printed} for {first_line(repr(min(wanted - found or wanted)))}"

    def _failed_check(self, run: Run, clean: Run) -> str:
        if isinstance(self.check, str):
            return _failed_command(self.check, run, clean)
        try:
            return "the check returned False" * bool(self.check and self.check(run, clean) is False)
        except AssertionError as error:
            return f"the check failed: {first_line(str(error))}"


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
    return (f"the check exited with {status}" + f": {first_line(last)}" * bool(last)) * bool(status)


def _reaction(run: Run) -> Finding | None:
    """The first thing that went wrong and that no fault did directly."""
    firings = [firing for fault in run.faults for firing in fault.firings]

    def is_direct(finding: Finding) -> bool:
        struck = any(
            rank.attempt == finding.attempt
            and rank.rank == firing.rank
            and (rank.started_seconds or 0)
            <= (firing.seconds or 0)
            <= (rank.ended_seconds or math.inf)
            for rank in run.ranks
            for firing in firings
        )
        return struck and finding.cause in (*_DIRECT_CAUSES, "exception", "unknown", "link")

    findings = (f for f in run.diagnosis.findings if f.cause != "straggler" and not is_direct(f))
    return min(findings, key=lambda f: (f.attempt, f.cause == "values"), default=None)


def _generalised(finding: Finding) -> str:
    if finding.cause == "exception":
        found = re.fullmatch(r".*? raised (\w+).*?( at \S+)?", finding.summary, re.DOTALL)
        return f"a rank raises{found[2] or ' ' + found[1]}" if found else finding.summary
    if finding.cause in ("divergence", "absent", "extra_call", "cycle"):
        return "the ranks fall out of step"
    if finding.cause == "values":
        return "the ranks' values differ"
    return re.sub(r"ranks? \d[-\d, ]*(?= |$)", "a rank", re.sub(r" \(.*?\)", "", finding.summary))
