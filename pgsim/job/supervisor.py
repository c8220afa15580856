"""Runs a job under the simulation and says what happened."""

import contextlib
import signal
import subprocess
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta

from pgsim.errors import Interrupted
from pgsim.faults.spec import FaultInput
from pgsim.job.clock import JobClock
from pgsim.job.conclusion import Ending, conclude, write_setup
from pgsim.job.environment import job_environment
from pgsim.job.folder import RunFolder, open_run_folder
from pgsim.job.hang import StuckRank, find_stuck_ranks
from pgsim.job.output import Outlet, OutputRelay, outlets_to_own_streams
from pgsim.job.process_tree import ProcessTree
from pgsim.job.report import Run
from pgsim.job.request import PathLike, Request, make_request
from pgsim.job.secrets import Secrets
from pgsim.job.state import collect_state, create_state, note_keeper
from pgsim.native.build import ensure_built
from pgsim.native.installation import find_torch
from pgsim.native.libraries import Libraries
from pgsim.views import write_views
from pgsim.words import printable

# How long an interrupted job has to end by itself. A second interrupt cuts it short.
INTERRUPT_GRACE_SECONDS = 5


def run(
    command: Sequence[PathLike],
    *,
    faults: Iterable[FaultInput] | FaultInput = (),
    plan: PathLike | None = None,
    world_size: int | None = None,
    restarts: int | None = None,
    device: str | None = None,
    hardware: bool = False,
    hosts: int | None = None,
    mismatch: str | None = None,
    send_buffer: int | str | None = None,
    devices: int | None = None,
    device_memory: int | str | None = None,
    clock: str | None = None,
    deadline: float | str | timedelta | None = None,
    allow_unsimulated: Iterable[str] | str = (),
    seed: int | None = None,
    expect: str | None = None,
    out: PathLike | None = None,
    cwd: PathLike | None = None,
    env: Mapping[str, str] | None = None,
    echo: bool = False,
    check: bool = True,
) -> Run:
    """Runs `command` as `pgsim run` does. The keywords are its options; `world_size` is `-n`.

    `cwd` and `env` are as in `subprocess.run`. The job's output is in `Run.output`, and also goes
    to this process's if `echo` is set. Raises UsageError or PgsimError before the job starts. A
    fault that never fires gives a warning, an entry in `Run.errors` and the exit code 125.
    """
    request = make_request(
        command,
        faults=faults,
        plan=plan,
        world_size=world_size,
        restarts=restarts,
        device=device,
        hardware=hardware,
        hosts=hosts,
        mismatch=mismatch,
        send_buffer=send_buffer,
        devices=devices,
        device_memory=device_memory,
        clock=clock,
        deadline=deadline,
        allow_unsimulated=allow_unsimulated,
        seed=seed,
        expect=expect,
        out=out,
        cwd=cwd,
        env=env,
    )
    return run_request(request, echo=echo)


def run_request(request: Request, *, echo: bool = False, warn: bool = True) -> Run:
    result = supervise(request, outlets_to_own_streams() if echo else [])
    if result.interrupted_by:
        raise KeyboardInterrupt
    for error in result.errors if warn else []:
        warnings.warn(f"pgsim: {error}", RuntimeWarning, stacklevel=3)
    return result


def supervise(request: Request, outlets: list[Outlet]) -> Run:
    torch, libraries = find_torch(request.device), ensure_built(request.device)
    with open_run_folder(request.out) as folder:
        create_state(folder, request, torch, libraries)
        setup = write_setup(folder, request, torch)
        folder.write("plan.json", request.plan.to_json())
        ending = _run_to_end(request, folder, libraries, outlets)
        with contextlib.suppress(OSError):
            folder.scratch.rmdir()  # Unless the job has used it.
        result, plan, history = conclude(folder, setup, request.plan, collect_state(folder), ending)
        folder.write("plan.json", plan.to_json())
        folder.write("report.json", result.to_json())
        write_views(result, history, Secrets.of(request.command, request.environment))
        return result


def _run_to_end(
    request: Request, folder: RunFolder, libraries: Libraries, outlets: list[Outlet]
) -> Ending:
    environment = job_environment(request.environment, folder, libraries)
    started = time.monotonic()
    stuck: list[StuckRank] | None = None

    def end_hung_job() -> None:
        nonlocal stuck
        stuck = []
        try:
            stuck = find_stuck_ranks(folder, tree.root)
        finally:
            tree.end()

    def say(line: str) -> None:
        for outlet in outlets[-1:]:
            with contextlib.suppress(OSError):
                outlet.write(f"pgsim: {printable(line)}\n".encode())

    clock = JobClock(libraries, skips=request.clock == "skip", say=say)
    with (
        OutputRelay(folder.output, outlets) as relay,
        ProcessTree(
            request.launch_command(folder.scratch),
            {**environment, **clock.environment},
            (None, relay.stdout, relay.stderr),
            cwd=request.cwd,
        ) as tree,
        clock,
    ):
        note_keeper(folder, tree.root)
        clock.conduct(folder, tree.root, request.deadline, end_hung_job)
        interrupt = _wait_unless_interrupted(tree)
        return_code, seconds = tree.wait(), time.monotonic() - started
    return Ending(return_code, interrupt, seconds, clock.skipped_seconds, stuck)


def _wait_unless_interrupted(tree: ProcessTree) -> int | None:
    try:
        tree.wait()
        return None
    except (KeyboardInterrupt, Interrupted) as interrupt:
        number = interrupt.number if isinstance(interrupt, Interrupted) else signal.SIGINT
    # The terminal has already sent its Ctrl-C to a job that shares it.
    if not (tree.shares_terminal and number == signal.SIGINT):
        tree.send_signal(number)
    with contextlib.suppress(subprocess.TimeoutExpired, KeyboardInterrupt, Interrupted):
        tree.wait(INTERRUPT_GRACE_SECONDS)
    tree.end()
    return number
