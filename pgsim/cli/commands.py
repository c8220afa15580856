"""The `pgsim` command. Each subcommand imports what it needs, so that all start quickly."""

import signal
import sys
import traceback
from pathlib import Path
from typing import Annotated, Any

import typer

from pgsim.base.errors import Interrupted, PgsimError, UsageError
from pgsim.base.streams import forgive_own_streams
from pgsim.base.version import __version__
from pgsim.cli import options as shared
from pgsim.cli.explore import explore
from pgsim.cli.options import option
from pgsim.job.options import DECLARATIONS
from pgsim.report.run import EXIT_PGSIM, EXIT_USAGE

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"pgsim {__version__}")
        raise typer.Exit


@app.callback()
def _pgsim(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Break a distributed PyTorch job on purpose, with no accelerator."""


@app.command(context_settings={"allow_interspersed_args": False})
@shared.with_job_options
def run(
    context: typer.Context,
    command: shared.Command,
    is_module: shared.IsModule = False,
    fault: Annotated[
        list[str] | None, option("--fault", "SPEC", "A fault; see `pgsim faults`. Repeatable.")
    ] = None,
    plan: Annotated[list[str] | None, option("--plan", "FILE", "A YAML or JSON plan.")] = None,
    expect: Annotated[
        str | None, option("--expect", "OUTCOME", "Exit 0 if the job has this outcome, else 1.")
    ] = None,
    seed: shared.Seed = None,
    out: shared.Out = None,
    **options: Any,
) -> None:
    """Run a job on simulated devices and inject faults.

    \b
    pgsim run --fault 'hang rank=1 step=3' -- torchrun --nproc-per-node 2 train.py
    pgsim run --fault 'kill rank=random step=2' -n 4 train.py --epochs 1

    Exits with the command's own status, 124 if it hung, 2 for bad usage or a bad plan, and 125 if
    the run proves nothing, as when a fault never fired or a call was refused.
    """
    from pgsim.job.relay import outlets_to_own_streams
    from pgsim.job.request import make_request
    from pgsim.job.supervisor import supervise
    from pgsim.report.summary import summarize

    if plan and len(plan) > 1:
        raise UsageError(f"--plan is given {len(plan)} times ({', '.join(plan)}); expected once")
    request = make_request(
        shared.job_command(context, command, is_module=is_module),
        faults=fault or (),
        plan=plan[0] if plan else None,
        seed=seed,
        expect=expect,
        out=out,
        **options,
    )
    result = supervise(request, outlets_to_own_streams())
    sys.stderr.write(summarize(result))
    raise typer.Exit(result.exit_code)


@app.command()
def report(folder: shared.Folder) -> None:
    """Show an earlier run's summary, and write its report.html and trace.json if they are missing.

    Exits with 2 if there is no run that this pgsim can open, and 125 if it was cut short.
    """
    from pgsim.record.folder import RunFolder
    from pgsim.report.private import secrets_of
    from pgsim.report.stored import open_stored
    from pgsim.report.summary import summarize
    from pgsim.report.views import write_views

    stored = open_stored(Path(folder))
    print(summarize(stored.run, with_folder=False, is_whole=not stored.flaw), end="")
    files = RunFolder(stored.run.folder)
    page, trace = files.page, files.perfetto_trace
    if not files.is_in_use:
        try:
            if stored.flaw or not (page.exists() and trace.exists()):
                write_views(stored.run, stored.history, secrets_of(files))
            print(f"pgsim: the page is {page}")
        except OSError as error:
            print(f"pgsim: cannot write {page}: {error.strerror}", file=sys.stderr)
    raise typer.Exit(EXIT_PGSIM if stored.flaw else 0)


@app.command()
def replay(folder: shared.Folder, out: shared.Out = None) -> None:
    """Run an earlier run's command again, with the same faults at the same logical points.

    The ranks may interleave differently. It says if the outcome differs, and exits as `run` does.
    """
    from pgsim.job.relay import outlets_to_own_streams
    from pgsim.job.replay import describe_replay, request_to_repeat
    from pgsim.job.supervisor import supervise
    from pgsim.report.stored import open_stored
    from pgsim.report.summary import summarize

    stored = open_stored(Path(folder))
    request = request_to_repeat(stored.run, out)
    if stored.flaw:
        print(f"pgsim: {stored.flaw}; its command and plan are on record", file=sys.stderr)
    result = supervise(request, outlets_to_own_streams())
    sys.stderr.write(summarize(result))
    if not stored.flaw and not result.interrupted_by:
        sys.stderr.write(describe_replay(stored.run, result))
    raise typer.Exit(result.exit_code)


app.command(context_settings={"allow_interspersed_args": False})(explore)


@app.command()
def diagnose(
    folder: Annotated[
        str, typer.Argument(metavar="DIR", help="A real job's dumps and logs.", show_default=False)
    ],
    out: shared.Out = None,
) -> None:
    """Name the ranks behind a real job's hang, and write a plan that gives the same failure.

    It reads flight recorder dumps, as pickle or JSON, and needs no torch. Exits with 2 if there is
    nothing to read.
    """
    from pgsim.production.diagnose import diagnose
    from pgsim.report.summary import summarize

    print(summarize(diagnose(folder, out=out)), end="")


@app.command()
def demo() -> None:
    """Hang one rank of a 4-rank job, and watch torch's watchdog end it."""
    from pgsim.cli.demo import run_demo

    raise typer.Exit(run_demo())


@app.command()
def faults() -> None:
    """List the kinds of fault and their keys."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    from pgsim.faults.keys import OPS
    from pgsim.faults.reference import tables

    console = Console(markup=False, highlight=False)
    console.print(
        "A fault is KIND key=value ..., such as 'hang rank=1 step=3'. All keys must match."
    )
    for headings, rows in tables():
        table = Table(*headings, box=box.SIMPLE_HEAD)
        table.columns[0].no_wrap = True
        for row in rows:
            table.add_row(*row)
        console.print(table)
    console.print(f"op is one of {', '.join(OPS)}.")


@app.command()
def build(device: Annotated[str | None, shared.option_for(DECLARATIONS["device"])] = None) -> None:
    """Build the simulator for the installed torch now, and print where it is."""
    from pgsim.native.build import ensure_built

    print(ensure_built(device).torch_folder)


@app.command()
def doctor() -> None:
    """Check what pgsim needs, and say how to fix what is missing."""
    from pgsim.cli.doctor import run_doctor

    raise typer.Exit(0 if run_doctor() else 1)


def _interrupt(number: int, _: object) -> None:
    raise Interrupted(number)


def main() -> None:
    forgive_own_streams()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Obey nohup.
            signal.signal(number, _interrupt)
    try:
        app(prog_name="pgsim")
    except PgsimError as error:
        print(f"pgsim: {error}", file=sys.stderr)
        sys.exit(EXIT_USAGE if isinstance(error, UsageError) else EXIT_PGSIM)
    except Interrupted as interrupt:
        sys.exit(128 + interrupt.number)
    except Exception:
        # Status 1 would look like the job's own failure.
        traceback.print_exc()
        sys.exit(EXIT_PGSIM)
