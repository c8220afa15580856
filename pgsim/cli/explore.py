"""The command `pgsim explore`."""

from typing import Annotated, Any

import typer

from pgsim.cli import options as shared
from pgsim.cli.options import option


@shared.with_job_options
def explore(
    context: typer.Context,
    command: shared.Command,
    is_module: shared.IsModule = False,
    property: Annotated[
        str | None,
        option("--property", "completes|never-hangs", "What must hold. Default: completes."),
    ] = None,
    same: Annotated[
        str | None,
        option("--same", "REGEX", "What it matches in the output must be as in the clean run."),
    ] = None,
    check: Annotated[
        str | None,
        option("--check", "COMMAND", "Must exit with 0. It gets $PGSIM_TRIAL and $PGSIM_CLEAN."),
    ] = None,
    kind: Annotated[
        list[str] | None,
        option("--kind", "KIND", "A kind to try, with any keys of its own. Repeatable."),
    ] = None,
    preset: Annotated[
        str | None,
        option(
            "--preset",
            "checkpoint|fleet",
            "Try faults at each file call of saves and resumes, or draw kinds in a fleet's "
            "proportions (second-hand figures).",
        ),
    ] = None,
    call: Annotated[
        list[str] | None, option("--call", "NAME", "Also try faults at this function. Repeatable.")
    ] = None,
    budget: Annotated[
        str | None,
        option("--budget", "DURATION", "Real time to search for. Default: 10m, or 20 clean runs."),
    ] = None,
    trials: Annotated[str | None, option("--trials", "N", "Stop after N trials in all.")] = None,
    jobs: Annotated[
        str | None, option("--jobs", "N", "Trials at a time. Default: one for each core.")
    ] = None,
    ray: Annotated[
        bool, typer.Option("--ray", help="Run trials on Ray, at $RAY_ADDRESS if set.")
    ] = False,
    list_only: Annotated[
        bool, typer.Option("--list", help="Only list the job's fault points.")
    ] = False,
    seed: shared.Seed = None,
    out: shared.Out = None,
    **options: Any,
) -> None:
    """Find the faults that a job does not survive, and shrink each to a minimal plan.

    \b
    pgsim explore --same 'weights \\w+' -n 2 --restarts 3 train.py --checkpoints {PGSIM_SCRATCH}

    {PGSIM_SCRATCH} becomes a new folder in each trial. The same --out resumes a search.
    Exits with 1 if it found a failure, and 125 if it found none but proves nothing.
    """
    from pgsim.search.explore import explore

    result = explore(
        shared.job_command(context, command, is_module=is_module),
        property=property,
        same=same,
        check=check,
        kinds=kind or (),
        preset=preset,
        calls=call or (),
        budget=budget,
        trials=trials,
        jobs=jobs,
        ray=ray,
        list_only=list_only,
        seed=seed,
        out=out,
        echo=True,
        **options,
    )
    raise typer.Exit(bool(result.bugs))
