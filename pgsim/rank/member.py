"""Makes a process that has loaded pgsim part of a job."""

import ctypes
import functools
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from pgsim.base.errors import PgsimError
from pgsim.native.installation import find_torch
from pgsim.native.libraries import Libraries
from pgsim.rank import clock
from pgsim.rank.effects.connections import let_the_job_take_connections
from pgsim.rank.placement import Placement, host_of
from pgsim.rank.recording.files import watch_files
from pgsim.rank.recording.helpers import RankHolders
from pgsim.rank.recording.storage import StorageWatch
from pgsim.rank.recording.witness import announce_launch, is_launched
from pgsim.rank.simulation import Simulation
from pgsim.record import events
from pgsim.record.job_file import JobFile
from pgsim.record.log import is_in_a_job, log, own_run, set_own_run
from pgsim.record.state import read_state


def read_job() -> JobFile:
    """This process's, once it is known to have the torch that the job's libraries are for."""
    try:
        job = JobFile.read(own_run())
    except FileNotFoundError:
        raise PgsimError(
            f"the run's folder {str(own_run().path)!r} has been removed. Fix: give --out a folder "
            "that the job does not clear"
        ) from None
    torch = find_torch(job.options["device"])
    if torch.identity != job.built_for:
        version, *_, python = job.built_for
        raise PgsimError(
            f"{sys.executable} has torch {torch.version} on {torch.identity[-1]}, but this "
            f"pgsim has torch {version} on {python}. Fix: install pgsim in the job's "
            "environment, and run that one"
        )
    if torch.warning:
        log(events.Note(torch.warning))
    return job


def simulation_for(job: JobFile) -> Simulation:
    """Call just before torch is imported."""
    return Simulation(
        _libraries_of(job),
        simulates_devices=job.simulates_devices,
        hardware=job.options["hardware"],
    )


def join_job(variables: Mapping[str, str]) -> None:
    """For a process that loaded pgsim and torch with no job, or a fork of one.

    `variables` are those that it would have started with, PGSIM_JOB among them.
    """
    simulation = Simulation.current
    assert simulation is not None and not is_in_a_job()
    attach_to_job(variables)
    job = read_job()
    if simulation.libraries != _libraries_of(job) or simulation.hardware != job.options["hardware"]:
        raise PgsimError("this process has loaded another simulator than the job's")
    announce_launch()
    JobMember(simulation, job)


def attach_to_job(variables: Mapping[str, str]) -> None:
    """Takes a job's clock and record, in place of any other's, but installs no hook."""
    assert Simulation.current is not None
    os.environ.update(variables)
    set_own_run(folder := variables["PGSIM_JOB"])
    clock_page = variables.get("PGSIM_CLOCK")
    ctypes.CDLL(None).pgsim_attach(os.fsencode(folder), clock_page and os.fsencode(clock_page))
    Simulation.current.core.pgsim_join_job(os.fsencode(folder))


def _libraries_of(job: JobFile) -> Libraries:
    return Libraries(job.options["device"], *map(Path, job.libraries))


class JobMember:
    """Making it installs the hooks that the job needs."""

    current: "JobMember | None" = None

    def __init__(self, simulation: Simulation, job: JobFile) -> None:
        from pgsim.rank.devices import hardware
        from pgsim.rank.moments import hooks, phases
        from pgsim.rank.recording.races import check_races
        from pgsim.rank.recording.recorder import Recorder

        self._simulation, self._hosts = simulation, job.options["hosts"]
        extension, faults = simulation.extension, job.faults
        self._placement = Placement(extension, self._hosts, faults, StorageWatch(simulation, job))
        # First, so that a fault at the start of a call comes before the call's record.
        self._holders = RankHolders(extension)
        Recorder(self._simulation, self._holders)
        if job.options["races"] != "off" and simulation.simulates_devices:
            check_races(simulation)
        if self._simulation.hardware:
            hardware.use_subclass_for_every_group(self._simulation)
        for fault in faults:
            extension.arm(fault, None)
            hooks.follow(extension, fault, in_plan=True)
        if self._hosts > 1 and any("lose" in fault for fault in faults):
            allow = functools.partial(
                let_the_job_take_connections, read_state(own_run()).keeper or 0
            )
            os.register_at_fork(after_in_child=allow)
            allow()
        if job.survey is not None:
            hooks.survey(extension, job.survey)
            watch_files()
        if faults or self._hosts > 1 or job.survey is not None:
            # A communicator can be made, and a fault be due, before the default group exists.
            phases.follow_init(extension).on_entry = self._take_rank
        if not simulation.vendor.has_device and any(f["trigger"] == "comm_init" for f in faults):
            phases.follow_gloo_connections(extension)
        self._follow_default_group()
        clock.follow_job()
        JobMember.current = self
        self.expect_launched_rank()

    def expect_launched_rank(self) -> None:
        """Lets faults find a rank that steps or communicates before it has a default group."""
        rank = os.environ.get("PGSIM_LAUNCHED", "").partition("@")[0]
        size = os.environ.get("WORLD_SIZE", "")
        if is_launched() and size.isdecimal() and int(rank) < int(size) < 2**31:
            self._placement.expect_rank(int(rank), int(size))

    def _take_rank(self, rank: int, world_size: int) -> None:
        if self._holders.is_helper(world_size):
            self._simulation.extension.place(host_of(rank, world_size, self._hosts), 1)
        else:
            self._placement.take_rank(rank, world_size)

    def _note_ignored_settings(self, rank: int) -> None:
        if rank == 0 and not self._simulation.hardware:
            for name, instead in self._simulation.vendor.ignored_settings.items():
                if os.environ.get(name, "0") not in ("", "0"):
                    log(events.Note(f"{name} is set, and pgsim ignores it: {instead}"))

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
                extension.set_environment(variables[0], bytes(own_run().dumps / "rank_"))
            clock.protect_heartbeats(extension)
            self._note_ignored_settings(pg.rank())
            self._take_rank(pg.rank(), pg.size())
            extension.reach("boundary")

        distributed_c10d._update_default_pg = update_and_tell
