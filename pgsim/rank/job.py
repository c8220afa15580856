"""Makes a process that imports torch part of the job in PGSIM_JOB."""

import functools
import json
import os
import sys
from pathlib import Path

from pgsim._boot.sitecustomize import job_folder, log_event
from pgsim.errors import PgsimError
from pgsim.native.installation import find_torch
from pgsim.native.libraries import Libraries
from pgsim.rank import clock
from pgsim.rank.helpers import RankHolders
from pgsim.rank.placement import Placement, host_of
from pgsim.rank.simulation import Simulation


class JobMember:
    """Made just before torch is imported."""

    current: "JobMember | None" = None

    def __init__(self) -> None:
        try:
            self._job = json.loads(Path(job_folder(), "job.json").read_text())
        except FileNotFoundError:
            raise PgsimError(
                f"the run's folder {str(Path(job_folder()).parent)!r} has been removed. Fix: give "
                "--out a folder that the job does not clear"
            ) from None
        torch = find_torch(self._job["device"])
        if torch.identity != self._job["built_for"]:
            version, *_, python = self._job["built_for"]
            raise PgsimError(
                f"{sys.executable} has torch {torch.version} on {torch.identity[-1]}, but this "
                f"pgsim has torch {version} on {python}. Fix: install pgsim in the job's "
                "environment, and run that one"
            )
        if torch.warning:
            log_event(event="note", text=torch.warning)
        self._simulation = Simulation(
            Libraries(torch.device, *map(Path, self._job["libraries"])),
            simulates_devices=self._job["simulates_devices"],
            hardware=self._job["hardware"],
        )

    def after_torch_import(self) -> None:
        from pgsim.rank import hardware, moments, phases
        from pgsim.rank.recorder import Recorder

        self._simulation.complete()
        extension, faults = self._simulation.extension, self._job["faults"]
        self._placement = Placement(extension, self._job["hosts"], faults)
        # First, so that a fault at the start of a call comes before the call's record.
        self._holders = RankHolders(extension)
        Recorder(self._simulation, self._holders)
        if self._simulation.hardware:
            hardware.use_subclass_for_every_group(self._simulation)
        for fault in faults:
            extension.arm(fault, None)
            moments.follow(extension, fault, in_plan=True)
        if (calls := self._job["survey"]) is not None:
            moments.survey(extension, calls)
        if faults or self._job["hosts"] > 1 or calls is not None:
            # A communicator can be made, and a fault be due, before the default group exists.
            phases.follow_init(extension).on_entry = self._take_rank
        if self._job["device"] == "cpu" and any(f["kind"] == "init_error" for f in faults):
            phases.follow_gloo_connections(extension)
        self._follow_default_group()
        clock.follow_job()
        JobMember.current = self
        self.expect_launched_rank()

    def expect_launched_rank(self) -> None:
        """Lets faults find a rank that steps or communicates before it has a default group."""
        rank, _, pid = os.environ.get("PGSIM_LAUNCHED", "").partition("@")
        size = os.environ.get("WORLD_SIZE", "")
        if pid == str(os.getpid()) and size.isdecimal() and int(rank) < int(size) < 2**31:
            self._placement.expect_rank(int(rank), int(size))

    def _take_rank(self, rank: int, world_size: int) -> None:
        if self._holders.is_helper(world_size):
            self._simulation.extension.place(host_of(rank, world_size, self._job["hosts"]), 1)
        else:
            self._placement.take_rank(rank, world_size)

    def _follow_default_group(self) -> None:
        """torch calls this function when the default group is made, destroyed or aborted."""
        from torch.distributed import ProcessGroup, distributed_c10d

        extension = self._simulation.extension
        variables = self._simulation.vendor.dump_file_variables
        update = distributed_c10d._update_default_pg

        @functools.wraps(update)
        def update_and_tell(pg: ProcessGroup | None) -> None:
            update(pg)
            self._holders.hold(pg.size() if isinstance(pg, ProcessGroup) else 0)
            if not isinstance(pg, ProcessGroup):
                extension.release_planned_dump_stalls()
                return
            # Set this late so that the script has had its say.
            if not any(name in os.environ for name in variables):
                extension.set_environment(variables[0], os.fsencode(self._job["dump_prefix"]))
            clock.protect_heartbeats(extension)
            self._take_rank(pg.rank(), pg.size())
            extension.reach("boundary")

        distributed_c10d._update_default_pg = update_and_tell
