"""The marker `pgsim`. pytest loads this for every suite, so it imports little until it is used."""

from typing import Any

import pytest

from pgsim.base import default_folder


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("pgsim").addoption(
        "--pgsim-seed", metavar="N", help="the seed of tests marked pgsim that give none"
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.pluginmanager.has_plugin("tmpdir"):
        default_folder.parents.append(
            parent := lambda: vars(config)["_tmp_path_factory"].getbasetemp()
        )
        config.add_cleanup(lambda: default_folder.parents.remove(parent))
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
    from pgsim.testing.marked_test import run_marked_test
    from pgsim.testing.session import servers_of

    with servers_of(pyfuncitem.config).in_use():
        run_marked_test(pyfuncitem)
    return True
