"""Runs a test marked `pgsim` as a job, and turns the result into pytest's."""

import inspect
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import cloudpickle
import pytest

from pgsim.errors import PgsimError, UsageError
from pgsim.faults.values import choices_for, shown
from pgsim.job import supervisor
from pgsim.job.report import Run
from pgsim.job.spawn import run_function
from pgsim.job.summary import summarize
from pgsim.words import first_line, named

_OPTIONS = [*list(inspect.signature(supervisor.run).parameters)[1:], "check"]
# These fail a test whatever outcome it expects.
_VERDICTS = ("AssertionError", "Failed")
# They act on pytest's own process, which a rank is not.
_LOCAL_FIXTURES = ("request", "monkeypatch", "capsys", "capfd", "caplog", "recwarn")


@dataclass(frozen=True)
class _Skipped:
    reason: str
    is_xfail: bool


def run_marked_test(item: pytest.Function) -> None:
    try:
        options = _options_of(item)
        check, arguments = options.pop("check", None), _arguments_of(item)
        run = run_function(
            _run_body,
            (item.obj, arguments),
            warn=False,
            modules=[item.module.__name__],
            **options,
        )
    except PgsimError as error:
        problem = f"pgsim: {error}"
    else:
        return _judge(item, run, check)
    _fail(problem)


def _run_body(rank: int, body: Callable[..., object], arguments: dict[str, object]) -> object:
    try:
        return body(**{**arguments, **({"rank": rank} if "rank" in arguments else {})})
    except (pytest.skip.Exception, pytest.xfail.Exception) as outcome:
        return _Skipped(outcome.msg or "", isinstance(outcome, pytest.xfail.Exception))


def _options_of(item: pytest.Function) -> dict[str, Any]:
    """The closest marker wins, so a module's or a class's can give defaults."""
    options: dict[str, Any] = {"expect": "completed", "seed": item.config.getoption("pgsim_seed")}
    for marker in reversed(list(item.iter_markers("pgsim"))):
        if len(marker.args) > 1:
            raise UsageError(f"the marker has {shown(marker.args)}; expected only world_size")
        options.update(zip(["world_size"], marker.args, strict=False), **marker.kwargs)
    for name in options.keys() - _OPTIONS:
        raise UsageError(
            f"the marker has no option {shown(name)}; expected {choices_for(name, _OPTIONS)}"
        )
    if "world_size" not in options:
        raise UsageError("world_size is missing; write @pytest.mark.pgsim(world_size=2)")
    if inspect.iscoroutinefunction(item.obj) or inspect.isasyncgenfunction(item.obj):
        raise UsageError("the test is async; expected a plain function, which may call asyncio.run")
    if not callable(options.get("check") or callable):
        raise UsageError(f"check is {shown(options['check'])}; expected a function of the run")
    if "out" not in options:
        options["out"] = item._request.getfixturevalue("tmp_path_factory").mktemp("pgsim")
    return options


def _arguments_of(item: pytest.Function) -> dict[str, object]:
    arguments = {name: item.funcargs[name] for name in item._fixtureinfo.argnames}
    for name, value in arguments.items():
        try:
            if name in _LOCAL_FIXTURES:
                raise TypeError("it belongs to pytest's own process")
            cloudpickle.dumps(value)
        except Exception as error:
            raise UsageError(
                f"the argument {name!r} cannot be sent to the ranks: {error}; expected plain data"
            ) from None
    return arguments


def _judge(item: pytest.Function, run: Run, check: Callable[[Run], object] | None) -> None:
    replay = f"replay it with: pgsim replay {shlex.quote(str(run.folder))}\n"
    item.user_properties += [("pgsim_folder", str(run.folder)), ("pgsim_seed", run.seed)]
    item.add_report_section("call", "pgsim output", run.output)
    asserted = [r for r in run.ranks if r.exception and r.exception.type in _VERDICTS]
    skips = [rank.value for rank in run.ranks if isinstance(rank.value, _Skipped)]
    if skips and not asserted and (len(skips) == len(run.ranks) or not run.exit_code):
        (pytest.xfail if skips[0].is_xfail else pytest.skip)(skips[0].reason)
    if asserted or run.exit_code:
        tracebacks = "".join(_tracebacks(run))
        _fail(f"{_headline(run)}\n\n{tracebacks}{summarize(run)}{replay}")
    try:
        if check is not None and check(run) is False:
            _fail("pgsim: the marker's check returned False")
    except (Exception, pytest.fail.Exception):
        item.add_report_section("call", "pgsim", summarize(run) + replay)
        raise


def _headline(run: Run) -> str:
    for rank in run.ranks:
        if rank.exception and rank.exception.type in _VERDICTS:
            return f"rank {rank.rank}: {rank.exception.type}: {first_line(rank.exception.message)}"
    if run.errors and run.outcome == run.options["expect"]:
        return run.errors[0]
    cause = f": {run.diagnosis.summary}" * (run.outcome != "completed")
    return f"the job {run.outcome}, but expect is {run.options['expect']!r}{cause}"


def _tracebacks(run: Run) -> Iterator[str]:
    alike: dict[tuple[int, str], list[int]] = {}
    for rank in run.ranks:
        if rank.exception:
            alike.setdefault((rank.attempt, rank.exception.traceback), []).append(rank.rank)
    for (attempt, traceback), ranks in alike.items():
        yield f"--- {named(ranks)}{f', attempt {attempt}' * (run.attempts > 1)} ---\n{traceback}\n"


def _fail(message: str) -> NoReturn:
    pytest.fail(message, pytrace=False)
