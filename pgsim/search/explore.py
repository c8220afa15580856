"""`pgsim.explore`: checks a search's options, and runs it."""

import contextlib
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, TextIO

from pgsim.base.errors import PgsimError, UsageError
from pgsim.base.secrets import Secrets
from pgsim.base.values import (
    MAX_COUNT,
    choices_for,
    duration,
    one_of,
    parse_option,
    shown,
    whole_number,
)
from pgsim.base.words import printable
from pgsim.faults import values
from pgsim.faults.keys import FILE_CALLS
from pgsim.faults.plan import make_plan
from pgsim.job.environment import tuning_in
from pgsim.job.options import DECLARATIONS
from pgsim.job.request import PathLike, make_request
from pgsim.native.build import ensure_built
from pgsim.report.sameness import Same
from pgsim.search.choices import CHECKPOINT, PRESETS, Choice, fits, specs_of, usable_kinds
from pgsim.search.code import code_named_in
from pgsim.search.journal import open_journal
from pgsim.search.judge import PROPERTIES, Check, Judge
from pgsim.search.points import Point, functions_to_watch
from pgsim.search.result import Exploration, require_conclusive
from pgsim.search.runners import LocalRunner, Runner
from pgsim.search.search import Search
from pgsim.search.summary import describe_exploration, describe_points
from pgsim.search.trials import Trials

# The default budget leaves a slow job the time to show that a trial spins.
_LEAST_DEFAULT_SECONDS = 600
_CLEAN_RUNS_IN_THE_DEFAULT_BUDGET = 20


def explore(
    command: Sequence[PathLike],
    *,
    property: str | None = None,
    same: str | None = None,
    check: str | Check | None = None,
    kinds: Iterable[str] | str = (),
    preset: str | None = None,
    calls: Iterable[str] | str = (),
    budget: float | str | timedelta | None = None,
    trials: int | str | None = None,
    jobs: int | str | None = None,
    ray: bool = False,
    list_only: bool = False,
    seed: int | str | None = None,
    out: PathLike | None = None,
    cwd: PathLike | None = None,
    env: Mapping[str, str] | None = None,
    echo: bool = False,
    on_end: Callable[[Exploration], None] | None = None,
    **job_options: Any,
) -> Exploration:
    """Searches as `pgsim explore` does. The other keywords are those of `pgsim.run`.

    `check` may be a function of the trial's run and the clean run. `echo` shows progress on stderr
    and the result on stdout. `on_end` gets the result even if the search is interrupted. A search
    that found no bug and proves nothing raises a PgsimError, which has the result as `exploration`.
    """
    for name in job_options.keys() - DECLARATIONS:
        raise UsageError(
            f"explore has no option {name!r}; expected {choices_for(name, DECLARATIONS)}"
        )
    request = make_request(command, seed=seed, cwd=cwd, env=env, **job_options)
    if request.options.full_size and same is not None:
        raise UsageError("same is given with --full-size, whose values are dropped; expected one")
    check_line = [check] if isinstance(check, str) else []
    secrets = Secrets.of([*request.command, *check_line], request.environment)
    judge = _make_judge(property, same, check, secrets)
    preset = preset and parse_option("preset", preset, one_of(PRESETS))
    weights = usable_kinds(
        _as_list(kinds), preset, request.options.device, hardware=request.options.hardware
    )
    for kind in weights:
        make_plan(specs_of([Choice(kind, Point("step", 1, 0))]), hosts=request.plan.hosts)
    watched = [parse_option("call", name, values.function) for name in _as_list(calls)]
    if watched and preset == CHECKPOINT:
        raise UsageError("both calls and the preset checkpoint are given; expected one of the two")
    seconds = None if budget is None else parse_option("budget", budget, duration)
    most = MAX_COUNT if trials is None else parse_option("trials", trials, whole_number(1))
    workers = None if jobs is None else parse_option("jobs", jobs, whole_number(1, 4096))

    job = {
        "command": request.command,
        "cwd": str(request.cwd),
        "survey": (
            [FILE_CALLS]
            if preset == CHECKPOINT
            else functions_to_watch(request.command, request.cwd, watched)
        ),
        **request.options.as_json(),
    }
    settings = {
        **job,
        "command": secrets.shown_command(request.command),
        "environment": secrets.shown_environment(tuning_in(request.environment)),
        "seed": request.plan.seed,
        "kinds": list(weights.items()),
        "property": judge.property,
        "same": same,
        "check": (
            getattr(check, "__qualname__", "a function")
            if callable(check)
            else " ".join(secrets.shown_command(check_line))
        ),
    }

    def say(line: str) -> None:
        if echo:
            _print(f"pgsim: {secrets.hide(line)}", sys.stderr)

    def show(result: Exploration) -> None:
        describe = describe_points if list_only else describe_exploration
        for line in describe(result) if echo else []:
            _print(secrets.hide(line), sys.stdout)
        if on_end:
            on_end(result)

    ensure_built(request.options.device)
    with (
        _hiding_in_errors(secrets),
        open_journal(
            None if out is None else Path(out), settings, secrets, any_seed=seed is None
        ) as journal,
        contextlib.closing(_make_runner(ray, env)) as runner,
    ):
        if journal.trials:
            say(f"resuming after {len(journal.trials)} trials")
        journal.add_code(
            [*code_named_in([*request.command, *check_line], request.cwd), *_source_of(check)]
        )
        runs = Trials({**job, "seed": journal.settings["seed"]}, judge, journal, runner, say)
        search = Search(runs, journal, say)
        if list_only:
            show(search.result)
            return search.result
        if preset == CHECKPOINT and not search.result.points:
            raise UsageError(
                "no rank of the clean run wrote a file; expected a job that saves, with its "
                "checkpoints under {PGSIM_SCRATCH}"
            )
        _require_points(search.result.points, weights, watched)
        runs.require_repeatable()
        if seconds is None:
            scaled = _CLEAN_RUNS_IN_THE_DEFAULT_BUDGET * runs.clean_seconds
            seconds = max(_LEAST_DEFAULT_SECONDS, scaled)
        try:
            search.run(weights, workers=workers or runner.capacity, seconds=seconds, trials=most)
        finally:
            show(search.result)
        require_conclusive(search.result)
        return search.result


def _print(line: str, stream: TextIO | None) -> None:
    """A stream that has been closed must not end the search, or change its status."""
    if stream is not None:
        with contextlib.suppress(OSError):
            print(f"{printable(line)}\n", end="", file=stream, flush=True)


@contextlib.contextmanager
def _hiding_in_errors(secrets: Secrets) -> Iterator[None]:
    try:
        yield
    except PgsimError as error:
        error.args = tuple(secrets.hide_in(error.args))
        raise


def _source_of(check: str | Check | None) -> list[Path]:
    file = inspect.getsourcefile(check) if inspect.isfunction(check) else None
    return [Path(file).resolve()] if file else []


def _as_list(given: Iterable[str] | str) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _make_judge(
    property: str | None, same: str | None, check: str | Check | None, secrets: Secrets
) -> Judge:
    pattern = None if same is None else Same(same)
    if not (check is None or callable(check) or (isinstance(check, str) and check.strip())):
        raise UsageError(f"check is {shown(check)}; expected a command or a function")
    chosen = parse_option("property", property or "completes", one_of(PROPERTIES))
    return Judge(chosen, pattern, check, secrets)


def _make_runner(ray: bool, env: Mapping[str, str] | None) -> Runner:
    environment = dict(os.environ if env is None else env)
    if not ray:
        return LocalRunner(environment)
    from pgsim.search.ray_runner import RayRunner

    return RayRunner(environment)


def _require_points(points: list[Point], kinds: Iterable[str], watched: list[str]) -> None:
    places = sorted({point.place for point in points})
    for name in watched:
        if f"call={name}" not in places:
            raise UsageError(f"call is {name!r}, which the clean run never called")
    if not any(fits(kind, place) for kind in kinds for place in places):
        seen = ", ".join(places) or "none, as no process joined a process group"
        raise UsageError(f"none of {', '.join(kinds)} fits a fault point of the job; it has {seen}")
