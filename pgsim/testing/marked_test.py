"""Runs a test marked `pgsim` as a job, and turns the result into pytest's."""

import inspect
import shlex
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import cloudpickle
import pytest

from pgsim.base.errors import PgsimError, UsageError
from pgsim.base.values import choices_for, shown
from pgsim.base.words import abridged, first_line, named, printable
from pgsim.job import supervisor
from pgsim.job.options import DECLARATIONS
from pgsim.record.processes import RankException, RankResult
from pgsim.record.spawned import Skipped, run_test_body
from pgsim.report.run import Run
from pgsim.report.summary import summarize, why_it_fails
from pgsim.testing.spawn import run_function

_OPTIONS = [*DECLARATIONS, *inspect.getfullargspec(supervisor.run).kwonlyargs]
_MAX_TRACEBACKS = 3
_MAX_LINES = 24
_LONGEST_LINE = 400
# They act on pytest's own process, which a rank is not.
_LOCAL_FIXTURES = ("request", "monkeypatch", "capsys", "capfd", "caplog", "recwarn")


def run_marked_test(item: pytest.Function) -> None:
    try:
        options = _options_of(item)
        check, arguments = options.pop("check", None), _arguments_of(item)
        run = run_function(
            run_test_body,
            (item.obj, arguments),
            check=False,
            modules=[item.module.__name__],
            **options,
        )
    except PgsimError as error:
        problem = f"pgsim: {error}"
    else:
        return _judge(item, run, check)
    _fail(problem)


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
    item.user_properties += [("pgsim_folder", printable(str(run.folder))), ("pgsim_seed", run.seed)]
    item.add_report_section("call", "pgsim output", _excerpt(run.output, "output.log"))
    # A failed assertion fails a test whatever outcome it expects.
    asserted = [
        f"rank {rank.rank}: {first_line(rank.exception.assertion)}"
        for rank in run.ranks
        if rank.exception and rank.exception.assertion
    ]
    skips = [rank.value for rank in run.ranks if isinstance(rank.value, Skipped)]
    if skips and not asserted and (len(skips) == len(run.ranks) or not run.exit_code):
        (pytest.xfail if skips[0].is_xfail else pytest.skip)(skips[0].reason)
    if asserted or run.exit_code:
        headline = asserted[0] if asserted else why_it_fails(run)
        _fail(f"{printable(headline)}\n\n{''.join(_tracebacks(run))}{summarize(run)}{replay}")
    try:
        if check is not None and check(run) is False:
            _fail("pgsim: the marker's check returned False")
    except (Exception, pytest.fail.Exception):
        item.add_report_section("call", "pgsim", summarize(run) + replay)
        raise


def _tracebacks(run: Run) -> Iterator[str]:
    """Those of assertions and culprits come first, as the others' mostly follow from them."""
    alike: dict[RankException, list[RankResult]] = {}
    for rank in run.ranks:
        if rank.exception:
            alike.setdefault(rank.exception, []).append(rank)

    def urgency(exception: RankException) -> tuple[bool, bool]:
        is_culprits = any(rank.rank in run.diagnosis.culprits for rank in alike[exception])
        return exception.assertion is None, not is_culprits

    for exception in sorted(alike, key=urgency)[:_MAX_TRACEBACKS]:
        ranks = alike[exception]
        title = named({rank.rank for rank in ranks})
        if run.attempts > 1:
            title += f", {named({rank.attempt for rank in ranks}, 'attempt')}"
        yield f"--- {title} ---\n{_excerpt(exception.traceback, 'report.json')}\n\n"
    if len(alike) > _MAX_TRACEBACKS:
        yield f"--- report.json has {len(alike) - _MAX_TRACEBACKS} more ---\n\n"


def _excerpt(text: str, file: str) -> str:
    lines = abridged(text.splitlines(), _MAX_LINES, f"... {file} has the {{}} lines left out here")
    return "\n".join(
        line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "..." for line in lines
    )


def _fail(message: str) -> NoReturn:
    pytest.fail(message, pytrace=False)
