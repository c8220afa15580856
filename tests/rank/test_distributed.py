"""The checks in tests/jobs, each as a test of its own."""

import functools
import json
import re

import pytest
from conftest import DEVICE, JOBS

import pgsim

pytestmark = pytest.mark.every_device

WORLD_SIZES = {"collectives": 3, "training": 2, **({"graphs": 2} if DEVICE == "cuda" else {})}
CHECKS = [
    (job, check)
    for job in WORLD_SIZES
    for check in re.findall(
        rf"^def ((?:{DEVICE}_)?check_\w+)", (JOBS / f"{job}.py").read_text(), re.MULTILINE
    )
]


@pytest.fixture(scope="module")
def results_of(tmp_path_factory):
    @functools.cache
    def run(job):
        folder = tmp_path_factory.mktemp(job)
        run = pgsim.run(
            [JOBS / f"{job}.py", folder], world_size=WORLD_SIZES[job], out=folder / "run"
        )
        return run, [json.loads(path.read_text()) for path in folder.glob("*.json")]

    return run


@pytest.mark.parametrize(("job", "check"), CHECKS)
def test_passes_on_every_rank(results_of, job, check):
    run, ranks = results_of(job)
    assert len(ranks) == WORLD_SIZES[job], run.output
    for results in ranks:
        assert check in results, run.output
        assert results[check] is None, results[check]


@pytest.mark.parametrize("job", WORLD_SIZES)
def test_job_ends_cleanly_with_nothing_refused(results_of, job):
    run, _ = results_of(job)
    assert (run.exit_code, run.unsimulated) == (0, []), run.output
