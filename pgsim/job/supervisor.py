"""Runs a job under the simulation and says what happened."""

import contextlib
import dataclasses
import signal
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence

from pgsim.base.errors import Interrupted
from pgsim.base.process_tree import ProcessTree
from pgsim.base.secrets import Secrets
from pgsim.base.streams import fill_closed_streams
from pgsim.base.words import printable
from pgsim.faults.plan import Plan
from pgsim.faults.spec import FaultInput
from pgsim.job.clock import JobClock
from pgsim.job.environment import job_environment
from pgsim.job.hang import find_stuck_ranks
from pgsim.job.host_memory import guarding_memory
from pgsim.job.out_folder import open_run_folder, unwritable
from pgsim.job.relay import Outlet, OutputLog, OutputRelay, outlets_to_own_streams
from pgsim.job.request import PathLike, Request, make_request
from pgsim.job.server import Server
from pgsim.job.servers import start_job
from pgsim.job.setup import write_for_a_replay, write_for_the_job
from pgsim.native.build import ensure_built
from pgsim.native.installation import find_torch
from pgsim.native.libraries import Libraries
from pgsim.record import events
from pgsim.record.counters import trim_counters
from pgsim.record.folder import RunFolder, write_whole
from pgsim.record.history import History
from pgsim.record.log import log
from pgsim.record.state import read_state
from pgsim.report.conclusion import conclude
from pgsim.report.run import Run, RunError
from pgsim.report.stuck import StuckRank
from pgsim.report.summary import summarize, why_it_fails
from pgsim.report.verdict import Ending, describe_loss
from pgsim.report.views import write_views

# How long an interrupted job has to end by itself. A second interrupt cuts it short.
INTERRUPT_GRACE_SECONDS = 5


def run(
    command: Sequence[PathLike],
    *,
    faults: Iterable[FaultInput] | FaultInput = (),
    plan: PathLike | None = None,
    seed: int | None = None,
    expect: str | None = None,
    out: PathLike | None = None,
    cwd: PathLike | None = None,
    env: Mapping[str, str] | None = None,
    echo: bool = False,
    check: bool = True,
    **options: object,
) -> Run:
    """Runs `command` as `pgsim run` does. The keywords are its options; `world_size` is `-n`.

    `cwd` and `env` are as in `subprocess.run`. The job's output is in `Run.output`, and also goes
    to this process's if `echo` is set. Raises UsageError or PgsimError before the job starts.
    Afterwards, unless `check` is false, it raises RunError if the run has `errors` or misses
    `expect`.
    """
    __tracebackhide__ = True  # pytest would print the arguments, which may hold secrets.
    request = make_request(
        command,
        faults=faults,
        plan=plan,
        seed=seed,
        expect=expect,
        out=out,
        cwd=cwd,
        env=env,
        **options,
    )
    return run_request(request, echo=echo, check=check)


def run_request(request: Request, *, echo: bool, check: bool, loads_values: bool = False) -> Run:
    __tracebackhide__ = True
    result = supervise(request, outlets_to_own_streams() if echo else [])
    if result.interrupted_by:
        raise KeyboardInterrupt
    # The caller may remove the folder before it looks at them.
    for rank in result.ranks if loads_values else []:
        _ = rank.value
    if check and (
        result.errors or result.fails_only_for_races or (request.expect and result.exit_code)
    ):
        raise RunError(f"{why_it_fails(result)}\n\n{summarize(result)}", result)
    return result


def supervise(request: Request, outlets: list[Outlet]) -> Run:
    fill_closed_streams()
    torch, libraries = find_torch(request.options.device), ensure_built(request.options.device)
    secrets = Secrets.of(request.command, request.environment)
    with open_run_folder(request.out) as folder:
        try:
            write_for_the_job(folder, request, torch, libraries)
            setup = write_for_a_replay(folder, request, torch, secrets)
            output = OutputLog(folder.output)
        except OSError as error:
            raise unwritable(error, folder.path) from None
        with contextlib.closing(output):
            ending = _run_to_end(request, folder, libraries, output, outlets)
        with contextlib.suppress(OSError):
            folder.scratch.rmdir()  # Unless the job has used it.
        for kept in folder.kept_files:
            kept.unlink()
        trim_counters(folder.counters)
        state = read_state(folder).hiding(secrets)

        def result_with(problems: list[str]) -> tuple[Run, Plan, History]:
            ended = dataclasses.replace(ending, problems=problems)
            result, plan, history = conclude(folder, setup, request.plan, state, ended)
            return dataclasses.replace(result, output_bytes_dropped=output.dropped), plan, history

        result, plan, history = result_with(problems := _problems_of(folder, output))
        try:
            folder.path.mkdir(parents=True, exist_ok=True)
            folder.output.touch()
            write_whole(folder.plan, plan.to_json())
            write_views(result, history, secrets)
            # Last, so that a folder with a report is whole.
            write_whole(folder.report, result.to_json())
        except OSError as error:
            problem = f"the report could not be written to {folder.path}: {error.strerror}"
            result, _, _ = result_with([*problems, problem])
        return result


def _problems_of(folder: RunFolder, output: OutputLog) -> list[str]:
    if not folder.is_run or not folder.events.exists():
        return [
            f"the run's folder {folder.path} was removed while the job ran, and the record with "
            "it. Fix: give --out a folder that the job does not clear"
        ]
    if not folder.whole_mark.exists() or not output.is_whole:
        return [describe_loss(folder.events.stat().st_size)]
    return []


def _run_to_end(
    request: Request,
    folder: RunFolder,
    libraries: Libraries,
    output: OutputLog,
    outlets: list[Outlet],
) -> Ending:
    environment = job_environment(request.environment, folder, libraries)
    started = time.monotonic()
    stuck: list[StuckRank] | None = None
    is_greedy = False

    def end_hung_job() -> None:
        nonlocal stuck
        stuck = []
        try:
            stuck = find_stuck_ranks(folder, tree.root)
        finally:
            tree.end()

    def end_greedy_job(reason: str) -> None:
        nonlocal is_greedy
        is_greedy = True
        log(events.Error(reason), folder)
        tree.end()

    def say(line: str) -> None:
        for outlet in outlets[-1:]:
            with contextlib.suppress(OSError):
                outlet.write(f"pgsim: {printable(line)}\n".encode())

    clock = JobClock(libraries, skips=request.options.clock == "skip", say=say)
    with (
        OutputRelay(output, outlets) as relay,
        start_job(
            request, folder, {**environment, **clock.environment}, relay.stdout, relay.stderr
        ) as tree,
        clock,
    ):
        log(events.Keeper(pid=tree.root), folder)
        clock.conduct(folder, tree.root, request.options.deadline, end_hung_job)
        with guarding_memory(tree.root, end_greedy_job, _advice_on_memory(request)):
            interrupt = _wait_unless_interrupted(tree)
        return_code, seconds = tree.wait(), time.monotonic() - started
    if return_code != 0 or stuck is not None:
        clock.explain_failure(folder)
    status = return_code if return_code >= 0 else 128 - return_code
    return Ending(
        status, interrupt, seconds, clock.skipped_seconds, stuck, outgrew_the_host=is_greedy
    )


def _advice_on_memory(request: Request) -> str:
    if request.options.full_size:
        return "build the model on the meta device or on the accelerator, or use fewer ranks"
    return "pass --full-size, with which large tensors take none, or use fewer ranks"


def _wait_unless_interrupted(tree: ProcessTree | Server) -> int | None:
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
