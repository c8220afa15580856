"""What happened in a run: the result of `pgsim.run`, and report.json."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from pgsim.diagnosis.findings import Diagnosis
from pgsim.diagnosis.recovery import detection_and_resumption
from pgsim.faults.plan import Plan
from pgsim.job.folder import RunFolder
from pgsim.job.hang import StuckRank
from pgsim.job.near_miss import explain_miss, missed_ranks
from pgsim.job.ranks import RankResult
from pgsim.job.state import JobState
from pgsim.record.history import History

FORMAT = 1
Outcome = Literal["completed", "failed", "hung"]
OUTCOMES: tuple[str, ...] = get_args(Outcome)
EXIT_USAGE = 2
EXIT_HUNG = 124
EXIT_PGSIM = 125


@dataclass(frozen=True)
class Firing:
    """`step` is None unless the plan counts steps; `op` and `seq` unless it was at a collective."""

    rank: int
    step: int | None
    op: str | None
    seq: int | None
    seconds: float | None = None
    """Since the job started."""
    function: str | None = None
    """The one that the fault's `call` matched, as module:qualname."""


@dataclass(frozen=True)
class FaultResult:
    spec: str
    fired: int
    firings: list[Firing]
    """The first 100 on each rank."""
    misses: list[str]
    """How close it came on each rank that it names and did not fire on."""
    seconds_to_detection: float | None = None
    """From its first firing until a rank or its launcher first reacted."""
    seconds_to_resumption: float | None = None
    """From its first firing until a collective that began after the detection had completed."""


@dataclass(frozen=True)
class Run:
    outcome: Outcome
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
    """With its secrets hidden, as in `environment`."""
    cwd: str
    options: dict[str, object]
    versions: dict[str, str]
    folder: Path
    stuck: list[StuckRank] = dataclasses.field(default_factory=list)
    """Where each rank was, if the job hung."""
    diagnosis: Diagnosis = dataclasses.field(default_factory=Diagnosis)
    backends: list[str] = dataclasses.field(default_factory=list)
    """The classes of the groups that made calls, such as ProcessGroupNCCL."""
    notes: list[str] = dataclasses.field(default_factory=list)
    """Where the job ran otherwise than it would on hardware."""
    environment: dict[str, str] = dataclasses.field(default_factory=dict)
    """The variables that tune torch and the vendors' libraries."""
    output_bytes_dropped: int = 0
    """From the middle of `output`."""

    @property
    def output(self) -> str:
        """The job's stdout and stderr."""
        return RunFolder(self.folder).output.read_bytes().decode(errors="replace")

    @property
    def scratch(self) -> Path:
        """The folder that the job knew as PGSIM_SCRATCH."""
        return RunFolder(self.folder).scratch

    def to_json(self) -> str:
        fields = dataclasses.asdict(self)
        del fields["folder"]
        for rank in fields["ranks"]:
            del rank["output_file"]
        return json.dumps({"format": FORMAT, **fields}, indent=2) + "\n"


def world_size_of(state: JobState) -> int | None:
    return next((event["world_size"] for event in state.of_kind("rank")), None)


def fault_results(plan: Plan, state: JobState, history: History) -> list[FaultResult]:
    return [_fault_result(plan, index, state, history) for index in range(len(plan.faults))]


def _fault_result(plan: Plan, index: int, state: JobState, history: History) -> FaultResult:
    fault = plan.faults[index]
    firings = [
        Firing(
            event["rank"],
            event["step"] or None,
            event["op"] or None,
            event["seq"] or None,
            state.seconds(event),
            event.get("function") or None,
        )
        for event in state.of_kind("fired", fault=index)
    ]
    misses = [explain_miss(plan, index, rank, state) for rank in missed_ranks(plan, index, state)]
    if not firings and not misses:
        misses = ["none of the ranks that it names was on its host"]
    delays: list[float | None] = [None, None]
    if firings and (start := firings[0].seconds):
        times = detection_and_resumption(history, start)
        delays = [time and round(time - start, 6) for time in times]
    return FaultResult(fault.spec, state.counters[f"fired/{index}"], firings, misses, *delays)
