"""What happened in a run: the result of `pgsim.run`, and report.json."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from pgsim.base.errors import PgsimError
from pgsim.diagnosis.findings import Diagnosis
from pgsim.diagnosis.races import Race
from pgsim.record.folder import RunFolder
from pgsim.record.output import pieces_of
from pgsim.record.processes import RankResult
from pgsim.record.tangles import untangled
from pgsim.report.stuck import StuckRank

FORMAT = 1
Outcome = Literal["completed", "failed", "hung"]
OUTCOMES: tuple[str, ...] = get_args(Outcome)
EXIT_USAGE = 2
EXIT_RACE = 123
EXIT_HUNG = 124
EXIT_PGSIM = 125


@dataclass(frozen=True)
class Firing:
    """`step` is None unless the plan counts steps; `op` and `seq` unless it was at a collective."""

    rank: int
    step: int | None
    op: str | None
    seq: int | None
    seconds: float
    """Since the job started."""
    function: str | None = None
    """The one that the fault's `call` matched, as module:qualname."""
    path: str | None = None
    """Of the file, if it was at a call on one. `op` is then that call."""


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
    options: dict[str, Any]
    versions: dict[str, str]
    folder: Path
    stuck: list[StuckRank]
    """Where each rank was, if the job hung."""
    diagnosis: Diagnosis
    backends: list[str]
    """The classes of the groups that made calls, such as ProcessGroupNCCL."""
    notes: list[str]
    """Where the job ran otherwise than it would on hardware."""
    environment: dict[str, str]
    """The variables that tune torch and the vendors' libraries."""
    output_bytes_dropped: int = 0
    """From the middle of `output`."""
    races: list[Race] = dataclasses.field(default_factory=list)
    """One for each pair of source lines, without those that `ignore_races` matches."""
    dumps: str | None = None
    """The folder that `diagnose` read. If it is set, pgsim ran no job."""
    reproduction: str | None = None
    """The command with which the plan of `diagnose` gives the same failure."""

    @property
    def fails_only_for_races(self) -> bool:
        """A command that fails may exit with 123 too."""
        passes_otherwise = self.outcome == (self.options["expect"] or "completed")
        return self.exit_code == EXIT_RACE and passes_otherwise

    @property
    def output(self) -> str:
        """The job's stdout and stderr. Lines that ranks printed at one moment are taken apart."""
        copies = (pieces_of(rank.output_file) for rank in self.ranks if rank.output_file)
        return untangled(RunFolder(self.folder).output.read_bytes(), copies).decode(
            errors="replace"
        )

    @property
    def scratch(self) -> Path:
        """The folder that the job knew as PGSIM_SCRATCH."""
        return RunFolder(self.folder).scratch

    def to_json(self) -> str:
        fields = dataclasses.asdict(self)
        del fields["folder"]
        for rank in fields["ranks"]:
            del rank["folder"]
        return json.dumps({"format": FORMAT, **fields}, indent=2) + "\n"


class RunError(PgsimError):
    """A run proves nothing, has a race, or did not have the outcome that was expected."""

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message)
        self.run = run

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.run)
