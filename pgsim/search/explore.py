"""`pgsim.explore`: checks a search's options, and runs it."""

import contextlib
import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from pgsim.errors import UsageError
from pgsim.faults import values
from pgsim.faults.plan import make_plan, parse_option
from pgsim.job.environment import tuning_in
from pgsim.job.request import JOB_OPTIONS, PathLike, Request, make_request
from pgsim.native.build import ensure_built
from pgsim.search.choices import PRESETS, Choice, fits, specs_of, usable_kinds
from pgsim.search.journal import open_journal
from pgsim.search.judge import PROPERTIES, Check, Judge
from pgsim.search.points import Point, functions_to_watch
from pgsim.search.runners import LocalRunner, RayRunner, Runner
from pgsim.search.search import Exploration, Search
from pgsim.words import printable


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

    `check` may be a function of the trial's run and the clean run. `echo` shows progress on stderr.
    `on_end` gets the result even if the search is interrupted.
    """
    for name in job_options.keys() - JOB_OPTIONS:
        raise UsageError(
            f"explore has no option {name!r}; expected {values.choices_for(name, JOB_OPTIONS)}"
        )
    request = make_request(command, seed=seed, cwd=cwd, env=env, **job_options)
    judge = _make_judge(property, same, check)
    preset = preset and parse_option("preset", preset, values.one_of(PRESETS))
    weights = usable_kinds(_as_list(kinds), preset, request.device, hardware=request.hardware)
    for kind in weights:
        make_plan(specs_of([Choice(kind, Point("step", 1, 0))]), hosts=request.plan.hosts)
    watched = [parse_option("call", name, values.function) for name in _as_list(calls)]
    budget = budget.total_seconds() if isinstance(budget, timedelta) else budget
    seconds = parse_option("budget", "10m" if budget is None else budget, values.duration)
    most = (
        values.MAX_COUNT
        if trials is None
        else parse_option("trials", trials, values.whole_number(1))
    )
    workers = None if jobs is None else parse_option("jobs", jobs, values.whole_number(1, 4096))

    job = {
        "command": request.command,
        "cwd": str(request.cwd),
        "survey": functions_to_watch(request.command, request.cwd, watched),
        **{name: _as_text(job_options.get(name)) for name in JOB_OPTIONS},
        "hardware": request.hardware,
        "allow_unsimulated": request.allow_unsimulated,
    }
    settings = {
        "scripts": _digest_of_scripts(request),
        **job,
        "seed": request.plan.seed,
        "kinds": weights,
        "property": judge.property,
        "same": same,
        "check": getattr(check, "__qualname__", "a function") if callable(check) else check,
    }

    def say(line: str) -> None:
        if echo:
            print(f"pgsim: {printable(line)}\n", end="", file=sys.stderr, flush=True)

    ensure_built(request.device)
    with (
        contextlib.closing(_make_runner(ray, env)) as runner,
        open_journal(
            None if out is None else Path(out), settings, any_seed=seed is None
        ) as journal,
    ):
        if journal.trials:
            say(f"resuming after {len(journal.trials)} trials")
        search = Search({**job, "seed": journal.settings["seed"]}, judge, journal, runner, say)
        if not list_only:
            _require_points(search.result.points, weights, watched)
            search.require_repeatable()
        try:
            if not list_only:
                search.run(
                    weights, workers=workers or runner.capacity, seconds=seconds, trials=most
                )
        finally:
            if on_end:
                on_end(search.result)
        return search.result


def _as_list(given: Iterable[str] | str) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _as_text(value: object) -> str | None:
    """As the command line gives it, so that either can resume the other's search."""
    given = value.total_seconds() if isinstance(value, timedelta) else value
    return None if given is None else str(given)


def _make_judge(property: str | None, same: str | None, check: str | Check | None) -> Judge:
    try:
        pattern = None if same is None else re.compile(same, re.MULTILINE)
    except re.error as error:
        raise UsageError(f"same is {same!r}; expected a regular expression ({error})") from None
    if not (check is None or callable(check) or (isinstance(check, str) and check.strip())):
        raise UsageError(f"check is {values.shown(check)}; expected a command or a function")
    return Judge(
        parse_option("property", property or "completes", values.one_of(PROPERTIES)), pattern, check
    )


def _make_runner(ray: bool, env: Mapping[str, str] | None) -> Runner:
    environment = dict(os.environ if env is None else env)
    if not ray:
        return LocalRunner(environment)
    changed = {name: text for name, text in environment.items() if os.environ.get(name) != text}
    return RayRunner({**tuning_in(environment), **changed})


def _digest_of_scripts(request: Request) -> str:
    """Results from before a fix must not count after it."""
    scripts = (request.cwd / word for word in request.command if word.endswith((".py", ".sh")))
    return hashlib.sha256(b"".join(s.read_bytes() for s in scripts if s.is_file())).hexdigest()


def _require_points(points: list[Point], kinds: Iterable[str], watched: list[str]) -> None:
    places = sorted({point.place for point in points})
    for name in watched:
        if f"call={name}" not in places:
            raise UsageError(f"call is {name!r}, which the clean run never called")
    if not any(fits(kind, place) for kind in kinds for place in places):
        seen = ", ".join(places) or "none, as no process joined a process group"
        raise UsageError(f"none of {', '.join(kinds)} fits a fault point of the job; it has {seen}")
