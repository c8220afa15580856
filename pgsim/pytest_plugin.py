"""The marker `pgsim`. pytest loads this for every suite, so it imports nothing until it is used."""

from pathlib import Path
from typing import Any

import pytest

_configs: list[pytest.Config] = []


def folder_for_runs() -> Path | None:
    """While pytest runs, a run that is given no folder goes among its temporary ones."""
    factory = getattr(_configs[-1], "_tmp_path_factory", None) if _configs else None
    return None if factory is None else Path(factory.getbasetemp())


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("pgsim").addoption(
        "--pgsim-seed", metavar="N", help="the seed of tests marked pgsim that give none"
    )


def pytest_configure(config: pytest.Config) -> None:
    _configs.append(config)
    config.add_cleanup(lambda: _configs.remove(config))
    config.addinivalue_line(
        "markers",
        "pgsim(world_size, faults=(), expect='completed', check=None, **options): "
        "run the test's body on every rank of a simulated job",
    )


@pytest.fixture
def rank(request: pytest.FixtureRequest) -> None:
    """In the body of a test marked `pgsim`, the rank that runs it."""
    if request.node.get_closest_marker("pgsim") is None:
        pytest.fail("the fixture 'rank' needs @pytest.mark.pgsim(world_size=N)", pytrace=False)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: Any) -> None:
    # unittest calls its methods by itself, so the body would quietly run once, with no job.
    if item.get_closest_marker("pgsim") and type(item).__name__ == "TestCaseFunction":
        pytest.fail(
            "@pytest.mark.pgsim cannot run a unittest.TestCase; use pgsim.spawn", pytrace=False
        )


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    if pyfuncitem.get_closest_marker("pgsim") is None:
        return None
    from pgsim.job.marked_test import run_marked_test

    run_marked_test(pyfuncitem)
    return True
