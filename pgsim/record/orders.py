"""What the owner of a warm server asks of it, and what the ranks log of their imports."""

import contextlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pgsim.record.folder import RunFolder

# With more, a parent loads what its ranks are only likely to need.
FEW_RANKS = 4
DYNAMO = "torch._dynamo"
# A server answers an order with the launcher's exit status, or with this if the job starts cold.
REFUSED = b"cold"

# The only variables in which the jobs of one server, or their ranks, may differ. A server has none
# of them, so it cannot stand in for an import that reads one.
VARYING = frozenset(
    {
        *("PGSIM_JOB", "PGSIM_CLOCK", "PGSIM_SCRATCH", "PGSIM_LAUNCHED", "PYTEST_CURRENT_TEST"),
        *("RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK", "MASTER_PORT"),
        *("WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE", "ROLE_WORLD_SIZE"),
        *("TORCHELASTIC_MAX_RESTARTS", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_ERROR_FILE"),
    }
)


class Import(NamedTuple):
    module: str
    variables: tuple[tuple[str, str | None], ...] = ()
    """Those that the script had set by then, or removed."""


@dataclass(frozen=True)
class Order:
    """The job's three standard streams follow it on the socket."""

    command: list[str]
    """The one that starts the job cold."""
    variables: dict[str, str]
    """The job's values of those in VARYING."""
    imports: list[Import]
    """To follow torch's. They begin with those of the server's last order."""
    logs_imports: bool

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Path(self.variables["PGSIM_JOB"]).parent)


def needs_dynamo(script: Path | None, world_size: int) -> bool:
    """A guess, on which only speed depends. The first optimizer would import it on every rank."""
    if world_size > FEW_RANKS:
        return True
    return bool(script and re.search(rb"optim|Parallel|fsdp|compile", script.read_bytes()))


def line_for(step: Import, modules: int) -> bytes:
    """Of `RunFolder.imports_of`. `modules` is how many the import loaded."""
    return json.dumps([step.module, step.variables, modules]).encode() + b"\n"


def take_import_log(folder: RunFolder, rank: int) -> list[tuple[Import, int]]:
    """Removes the file, as a variable may hold a secret."""
    steps = []
    with contextlib.suppress(OSError, ValueError):
        try:
            lines = folder.imports_of(rank).read_bytes().splitlines()
        finally:
            folder.imports_of(rank).unlink()
        for module, variables, modules in map(json.loads, lines):
            steps.append((Import(module, tuple(map(tuple, variables))), modules))
    return steps
