"""The `pgsim` command. Each subcommand imports what it needs, so that all start quickly."""

import signal
import sys
import traceback
from typing import Annotated, Any

import typer

import pgsim
from pgsim.errors import Interrupted, PgsimError, UsageError
from pgsim.job.report import EXIT_PGSIM, EXIT_USAGE

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _option(name: str, metavar: str, meaning: str) -> Any:
    return typer.Option(name, metavar=metavar, help=meaning, show_default=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"pgsim {pgsim.__version__}")
        raise typer.Exit


@app.callback()
def _pgsim(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Break a distributed PyTorch job on purpose, with no accelerator."""


# Values stay text here, so that the command line and pgsim.run share their checks and messages.
@app.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND...", show_default=False)],
    world_size: Annotated[
        str | None, _option("-n", "N", "Start N ranks of a Python script, as torchrun would.")
    ] = None,
    fault: Annotated[
        list[str] | None, _option("--fault", "SPEC", "A fault; see `pgsim faults`. Repeatable.")
    ] = None,
    plan: Annotated[list[str] | None, _option("--plan", "FILE", "A YAML or JSON plan.")] = None,
    expect: Annotated[
        str | None, _option("--expect", "OUTCOME", "Exit 0 if the job has this outcome, else 1.")
    ] = None,
    seed: Annotated[str | None, _option("--seed", "N", "Seed for every random choice.")] = None,
    out: Annotated[
        str | None, _option("--out", "DIR", "The run's folder. Default: new, under pgsim-runs/.")
    ] = None,
    device: Annotated[
        str | None, _option("--device", "cuda|npu|cpu", "Default: what the wheels are for.")
    ] = None,
    hardware: Annotated[
        bool, typer.Option("--hardware", help="Inject into this machine's real devices.")
    ] = False,
    hosts: Annotated[
        str | None, _option("--hosts", "N", "Spread the ranks over N simulated hosts. Default: 1.")
    ] = None,
    mismatch: Annotated[
        str | None,
        _option("--mismatch", "hang|corrupt", "When ranks disagree on a call. Default: hang."),
    ] = None,
    send_buffer: Annotated[
        str | None,
        _option("--send-buffer", "SIZE", "A larger send blocks until received. Default: 1MiB."),
    ] = None,
    devices: Annotated[
        str | None, _option("--devices", "N", "Per host. Default: 8, or its ranks if more.")
    ] = None,
    device_memory: Annotated[
        str | None, _option("--device-memory", "SIZE", "Of each device. Default: 8GiB.")
    ] = None,
    clock: Annotated[
        str | None, _option("--clock", "skip|real", "Whether idle time is skipped. Default: skip.")
    ] = None,
    deadline: Annotated[
        str | None,
        _option(
            "--deadline", "DURATION", "With no progress for this long it has hung. Default: 2h."
        ),
    ] = None,
) -> None:
    """Run a job on simulated devices and inject faults.

    \b
    pgsim run --fault 'hang rank=1 step=3' -- torchrun --nproc-per-node 2 train.py
    pgsim run --fault 'kill rank=random step=2' -n 4 train.py --epochs 1

    Exits with the command's own status, 124 if it hung, 125 if a fault never fired or pgsim
    failed, and 2 for bad usage or a bad plan.
    """
    from pgsim.job.output import outlets_to_own_streams
    from pgsim.job.request import make_request
    from pgsim.job.summary import summarize
    from pgsim.job.supervisor import supervise

    if plan and len(plan) > 1:
        raise UsageError(f"--plan is given {len(plan)} times ({', '.join(plan)}); expected once")
    request = make_request(
        command,
        faults=fault or (),
        plan=plan[0] if plan else None,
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
    )
    result = supervise(request, outlets_to_own_streams())
    sys.stderr.write(summarize(result))
    raise typer.Exit(result.exit_code)


@app.command()
def demo() -> None:
    """Hang one rank of a 4-rank job, and watch torch's watchdog end it."""
    from pgsim.demo import run_demo

    raise typer.Exit(run_demo())


@app.command()
def faults() -> None:
    """List the kinds of fault and their keys."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    from pgsim.faults.catalogue import OPS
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
def build(
    device: Annotated[
        str | None, _option("--device", "cuda|npu|cpu", "Default: what the wheels are for.")
    ] = None,
) -> None:
    """Build the simulator for the installed torch now, and print where it is."""
    from pgsim.devices import choose_vendor
    from pgsim.native.build import ensure_built

    print(ensure_built(choose_vendor(device).device).torch_folder)


@app.command()
def doctor() -> None:
    """Check what pgsim needs, and say how to fix what is missing."""
    from pgsim.doctor import run_doctor

    raise typer.Exit(0 if run_doctor() else 1)


def _interrupt(number: int, _: object) -> None:
    raise Interrupted(number)


def main() -> None:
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
