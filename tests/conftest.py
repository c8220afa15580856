import contextlib
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import hypothesis
import pytest

import pgsim
from pgsim.job.servers import Servers
from pgsim.native.build import ensure_built
from pgsim.native.installation import choose_vendor, find_torch
from pgsim.vendors.cuda import NEWEST_TESTED_TORCH

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

ROOT = Path(__file__).resolve().parent.parent
JOBS = ROOT / "tests" / "jobs"
EXAMPLES = ROOT / "examples"
DEVICE = choose_vendor().device
ENVIRONMENT = "newest" if find_torch().version.startswith(NEWEST_TESTED_TORCH) else DEVICE
# torch waits four times this for dumps before it ends a rank: a minute by default.
QUICK = {"TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "250", "TORCH_NCCL_COORD_CHECK_MILSEC": "100"}
TORCHRUN = [
    "torchrun",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
    "--max-restarts=1",
]
# torchrun's shared store would hand a second attempt the first one's communicator id.
FRESH_STORE = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}


def weights(run):
    return set(re.findall(r"weights (\w+)", run.output))


def signals(run):
    return {rank.rank: rank.signal for rank in run.ranks}


def pytest_addoption(parser):
    parser.addoption("--device", help="fail unless this is that environment: cuda, npu or newest")


def pytest_collection_modifyitems(config, items):
    """Each vendor's wheels need an environment of their own, and each test belongs to one."""

    def runs_here(item):
        if item.get_closest_marker("every_device"):
            return ENVIRONMENT != "newest" or not item.get_closest_marker("legacy_class")
        folder = item.path.parent.name
        return (folder if folder in ("npu", "newest") else "cuda") == ENVIRONMENT

    for item in items:
        if ENVIRONMENT == "npu" and item.get_closest_marker("slow_on_npu"):
            item.add_marker(pytest.mark.slow)
    config.hook.pytest_deselected(items=[item for item in items if not runs_here(item)])
    items[:] = filter(runs_here, items)


def pytest_sessionstart(session):
    """A missing or wrong build of torch fails the suite; it never skips it."""
    if session.config.getoption("--device", None) not in (None, ENVIRONMENT):
        pytest.exit(f"this is the {ENVIRONMENT} environment", returncode=1)
    try:
        ensure_built()
    except pgsim.PgsimError as error:
        pytest.exit(str(error), returncode=1)


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop():
    """Each `-n` job that a test starts in this process comes from a warm server."""
    with contextlib.closing(Servers(most_idle=5)) as servers, servers.in_use():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped:
        report.outcome, report.longrepr = "failed", "a skipped test is not a pass"
    return report


@pytest.fixture(scope="session")
def torch():
    """torch on simulated devices, in this process."""
    pgsim.simulate_devices()
    import torch

    return torch


@pytest.fixture(autouse=True)
def seeded(request):
    """What a test draws must not depend on the tests that ran before it."""
    if "torch" in request.fixturenames:
        request.getfixturevalue("torch").manual_seed(0)


@pytest.fixture
def script(tmp_path):
    def write(source, name="script.py"):
        path = tmp_path / name
        path.write_text(textwrap.dedent(source))
        return path

    return write


@pytest.fixture
def python(script, tmp_path):
    """Runs source in a new interpreter, with no supervisor."""

    def run(source, **env):
        env = {**os.environ, **QUICK, "TORCH_FR_DUMP_TEMP_FILE": f"{tmp_path}/rank_", **env}
        return subprocess.run(
            [sys.executable, script(source)], env=env, capture_output=True, text=True, check=False
        )

    return run


@pytest.fixture
def run_job(tmp_path):
    def run(*command, env=None, **options):
        env = {**os.environ, **QUICK, **(env or {})}
        return pgsim.run(command, out=tmp_path / "run", env=env, check=False, **options)

    return run


@pytest.fixture(scope="session")
def train_script():
    return EXAMPLES / "train.py"


@pytest.fixture(scope="session")
def clean_weights(tmp_path_factory, train_script):
    run = pgsim.run([train_script], world_size=2, out=tmp_path_factory.mktemp("clean"))
    assert run.exit_code == 0 and len(weights(run)) == 1, run.output
    return weights(run)


@pytest.fixture(scope="session")
def markup_run(tmp_path_factory):
    """Rank 1 is killed, and raises an exception after the restart."""
    return pgsim.run(
        [JOBS / "markup.py"],
        world_size=2,
        restarts=1,
        faults="kill rank=1 op=all_reduce nth=3",
        out=tmp_path_factory.mktemp("markup"),
    )


@pytest.fixture
def train(run_job, train_script):
    """Runs examples/train.py on two ranks."""

    def run(*faults, args=(), **options):
        return run_job(train_script, *args, world_size=2, faults=faults, **options)

    return run


@pytest.fixture
def cli(tmp_path):
    def run(*arguments, env=None, **options):
        return subprocess.run(
            [sys.executable, "-m", "pgsim", *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, **(env or {})},
            **{"capture_output": True, "text": True, "check": False, **options},
        )

    return run
