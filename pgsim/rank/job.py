"""Makes a process that imports torch part of the job in PGSIM_JOB."""

import functools
import json
import os
import sys
from pathlib import Path

from pgsim.errors import PgsimError
from pgsim.native.extension import Extension
from pgsim.native.installation import find_torch
from pgsim.native.libraries import Libraries
from pgsim.rank.simulation import Simulation


class JobMember:
    """Made just before torch is imported."""

    def __init__(self) -> None:
        self._job = json.loads(Path(os.environ["PGSIM_JOB"], "job.json").read_text())
        torch = find_torch()
        if torch.identity != self._job["built_for"]:
            version, *_, python = self._job["built_for"]
            raise PgsimError(
                f"{sys.executable} has torch {torch.version} on {torch.identity[-1]}, but this "
                f"pgsim has torch {version} on {python}. Fix: install pgsim in the job's "
                "environment, and run that one"
            )
        self._simulation = Simulation(Libraries(torch.device, *map(Path, self._job["libraries"])))

    def after_torch_import(self) -> None:
        from pgsim.rank.steps import count_steps

        self._simulation.complete()
        extension = self._simulation.extension
        for fault in self._job["faults"]:
            extension.arm(fault, None)
            if fault["step"] or not fault["at_collective"]:
                count_steps(extension)
        expect_launched_rank(extension)
        self._follow_default_group(extension)

    def _follow_default_group(self, extension: Extension) -> None:
        """torch calls this function when the default group is made, destroyed or aborted."""
        from torch.distributed import ProcessGroup, distributed_c10d

        variables = self._simulation.vendor.dump_file_variables
        update = distributed_c10d._update_default_pg

        @functools.wraps(update)
        def update_and_tell(pg: ProcessGroup | None) -> None:
            update(pg)
            if not isinstance(pg, ProcessGroup):
                extension.release_planned_dump_stalls()
                return
            # Set this late so that the script has had its say.
            if not any(name in os.environ for name in variables):
                extension.set_environment(variables[0], self._job["dump_prefix"])
            extension.join(pg.rank(), pg.size())

        distributed_c10d._update_default_pg = update_and_tell


def expect_launched_rank(extension: Extension) -> None:
    """Lets faults find a rank that steps or communicates before it has a default group."""
    rank, _, pid = os.environ.get("PGSIM_LAUNCHED", "").partition("@")
    world_size = os.environ.get("WORLD_SIZE", "")
    if pid == str(os.getpid()) and world_size.isdecimal() and int(rank) < int(world_size) < 2**31:
        extension.expect_rank(int(rank), int(world_size))
