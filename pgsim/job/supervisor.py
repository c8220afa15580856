"""Runs a job under the simulation and says what happened."""

import contextlib
import platform
import signal
import subprocess
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

import pgsim
from pgsim.errors import Interrupted
from pgsim.faults.spec import FaultInput
from pgsim.job import report
from pgsim.job.clock import JobClock
from pgsim.job.environment import job_environment
from pgsim.job.folder import RunFolder, open_run_folder
from pgsim.job.hang import StuckRank, find_stuck_ranks
from pgsim.job.output import Outlet, OutputRelay, outlets_to_own_streams
from pgsim.job.process_tree import ProcessTree
from pgsim.job.ranks import rank_results, signal_name
from pgsim.job.report import Run
from pgsim.job.request import PathLike, Request, make_request
from pgsim.job.state import collect_state, create_state
from pgsim.native.build import ensure_built
from pgsim.native.installation import Torch, find_torch
from pgsim.native.libraries import Libraries

# How long an interrupted job has to end by itself. A second interrupt cuts it short.
INTERRUPT_GRACE_SECONDS = 5


@dataclass(frozen=True)
class _Ending:
    return_code: int
    interrupt: int | None
    real_seconds: float
    skipped_seconds: float
    stuck: list[StuckRank] | None
    """Set if the job hung."""


def run(
    command: Sequence[PathLike],
    *,
    faults: Iterable[FaultInput] | FaultInput = (),
    plan: PathLike | None = None,
    world_size: int | None = None,
    device: str | None = None,
    hardware: bool = False,
    hosts: int | None = None,
    mismatch: str | None = None,
    send_buffer: int | str | None = None,
    devices: int | None = None,
    device_memory: int | str | None = None,
    clock: str | None = None,
    deadline: float | str | timedelta | None = None,
    seed: int | None = None,
    expect: str | None = None,
    out: PathLike | None = None,
    cwd: PathLike | None = None,
    env: Mapping[str, str] | None = None,
    echo: bool = False,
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
        device=device,
        hardware=hardware,
        hosts=hosts,
        mismatch=mismatch,
        send_buffer=send_buffer,
        devices=devices,
        device_memory=device_memory,
        clock=clock,
        deadline=deadline,
        seed=seed,
        expect=expect,
        out=out,
        cwd=cwd,
        env=env,
    )
    result = supervise(request, outlets_to_own_streams() if echo else [])
    if result.interrupted_by:
        raise KeyboardInterrupt
    for error in result.errors:
        warnings.warn(f"pgsim: {error}", RuntimeWarning, stacklevel=2)
    return result


def supervise(request: Request, outlets: list[Outlet]) -> Run:
    torch, libraries = find_torch(request.device), ensure_built(request.device)
    with open_run_folder(request.out) as folder:
        create_state(folder, request, torch, libraries)
        folder.write("plan.json", request.plan.to_json())
        return _conclude(request, folder, torch, _run_to_end(request, folder, libraries, outlets))


def _run_to_end(
    request: Request, folder: RunFolder, libraries: Libraries, outlets: list[Outlet]
) -> _Ending:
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

    clock = JobClock(libraries, skips=request.clock == "skip")
    with (
        OutputRelay(folder.output, outlets) as relay,
        ProcessTree(
            request.launch_command,
            {**environment, **clock.environment},
            (None, relay.stdout, relay.stderr),
            cwd=request.cwd,
        ) as tree,
        clock,
    ):
        clock.conduct(folder, tree.root, request.deadline, end_hung_job)
        interrupt = _wait_unless_interrupted(tree)
        return_code, seconds = tree.wait(), time.monotonic() - started
    return _Ending(return_code, interrupt, seconds, clock.skipped_seconds, stuck)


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


def _conclude(request: Request, folder: RunFolder, torch: Torch, ending: _Ending) -> Run:
    state = collect_state(folder)
    world_size = request.world_size or report.world_size_of(state)
    plan = request.plan.resolved(world_size) if world_size else request.plan
    faults, ranks = report.fault_results(plan, state), rank_results(state)
    errors = report.errors_of(plan, faults, state)
    status = ending.return_code if ending.return_code >= 0 else 128 - ending.return_code
    outcome: Literal["completed", "failed", "hung"] = "hung"
    if ending.stuck is None:
        outcome = "completed" if status == 0 and ending.interrupt is None else "failed"

    if ending.interrupt is not None:
        exit_code = 128 + ending.interrupt
    elif errors:
        exit_code = report.EXIT_PGSIM
    elif request.expect is not None:
        exit_code = int(request.expect != outcome)
    else:
        exit_code = report.EXIT_HUNG if outcome == "hung" else status

    result = Run(
        outcome=outcome,
        exit_code=exit_code,
        command_exit_code=status,
        interrupted_by=None if ending.interrupt is None else signal_name(ending.interrupt),
        errors=errors,
        attempts=max((rank.attempt for rank in ranks), default=1),
        seed=plan.seed,
        real_seconds=round(ending.real_seconds, 3),
        simulated_seconds=round(ending.real_seconds + ending.skipped_seconds, 3),
        faults=faults,
        ranks=ranks,
        used_devices=state.counters["contexts"] > 0,
        unsimulated=state.distinct("unsimulated", "name"),
        command=request.command,
        cwd=str(request.cwd),
        options={
            "device": request.device,
            "hardware": request.hardware,
            "world_size": request.world_size,
            "hosts": plan.hosts,
            "mismatch": request.device_settings.get("PGSIM_MISMATCH"),
            "send_buffer": _as_number(request.device_settings.get("PGSIM_SEND_BUFFER")),
            "devices": _as_number(request.device_settings.get("PGSIM_DEVICES")),
            "device_memory": _as_number(request.device_settings.get("PGSIM_DEVICE_MEMORY")),
            "clock": request.clock,
            "deadline": request.deadline,
            "expect": request.expect,
        },
        versions={
            "pgsim": pgsim.__version__,
            "torch": torch.version,
            **({"torch_npu": torch.npu_version} if torch.npu_version else {}),
            "python": platform.python_version(),
        },
        folder=folder.path,
        stuck=ending.stuck or [],
    )
    folder.write("plan.json", plan.to_json())
    folder.write("report.json", result.to_json())
    return result


def _as_number(text: str | None) -> int | None:
    return None if text is None else int(text)
