"""What happened in a run: the result of `pgsim.run`, and report.json."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pgsim.faults.plan import Plan
from pgsim.faults.spec import Fault
from pgsim.job.folder import RunFolder
from pgsim.job.near_miss import explain_miss
from pgsim.job.ranks import RankResult
from pgsim.job.state import JobState

FORMAT = 1
OUTCOMES = ("completed", "failed", "hung")
EXIT_USAGE = 2
EXIT_PGSIM = 125


@dataclass(frozen=True)
class Firing:
    """`step` is None unless the plan counts steps; `op` and `seq` unless it was at a collective."""

    rank: int
    step: int | None
    op: str | None
    seq: int | None


@dataclass(frozen=True)
class FaultResult:
    spec: str
    fired: int
    firings: list[Firing]
    misses: list[str]
    """How close it came on each rank that it names and did not fire on."""


@dataclass(frozen=True)
class Run:
    outcome: Literal["completed", "failed", "hung"]
    exit_code: int
    """What `pgsim run` exits with."""
    command_exit_code: int
    interrupted_by: str | None
    errors: list[str]
    """Why the run proves nothing, whatever its outcome. Any makes `exit_code` 125."""
    attempts: int
    seed: int
    real_seconds: float
    simulated_seconds: float
    faults: list[FaultResult]
    ranks: list[RankResult]
    used_devices: bool
    unsimulated: list[str]
    """Calls and operators that the job asked for and that were refused."""
    command: list[str]
    cwd: str
    options: dict[str, object]
    versions: dict[str, str]
    folder: Path

    @property
    def output(self) -> str:
        """The job's stdout and stderr."""
        return RunFolder(self.folder).output.read_bytes().decode(errors="replace")

    def to_json(self) -> str:
        fields = dataclasses.asdict(self)
        del fields["folder"]
        return json.dumps({"format": FORMAT, **fields}, indent=2) + "\n"


def world_size_of(state: JobState) -> int | None:
    return next((event["world_size"] for event in state.of_kind("rank")), None)


def fault_results(plan: Plan, state: JobState) -> list[FaultResult]:
    return [_fault_result(fault, index, state) for index, fault in enumerate(plan.faults)]


def errors_of(plan: Plan, faults: list[FaultResult], state: JobState) -> list[str]:
    errors = state.distinct("error", "message")
    world_size = max(state.distinct("rank", "world_size"), default=0)
    for fault, result in zip(plan.faults, faults, strict=True):
        if not result.fired:
            closest = "; ".join(result.misses[:4])
            errors.append(f"the fault '{fault.spec}' never fired: {closest}")
        elif not isinstance(fault.ranks, str) and max(fault.ranks) >= world_size:
            errors.append(
                f"the fault '{fault.spec}' names rank {max(fault.ranks)}, but the job had "
                f"{world_size} ranks"
            )
    return errors


def _fault_result(fault: Fault, index: int, state: JobState) -> FaultResult:
    firings = [
        Firing(event["rank"], event["step"] or None, event["op"] or None, event["seq"] or None)
        for event in state.of_kind("fired", fault=index)
    ]
    named = range(world_size_of(state) or 1) if isinstance(fault.ranks, str) else fault.ranks
    missed = sorted(set(named) - {firing.rank for firing in firings})
    misses = [explain_miss(fault, index, rank, state) for rank in missed]
    return FaultResult(fault.spec, len(firings), firings, misses)
