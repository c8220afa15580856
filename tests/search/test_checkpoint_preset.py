"""`explore --preset checkpoint`: its points, their order, and what it finds."""

import itertools
from pathlib import Path

import pytest
from conftest import EXAMPLES

import pgsim
from pgsim.faults.plan import make_plan
from pgsim.record import events
from pgsim.record.state import JobState
from pgsim.search.choices import Choice, distinct_first, single_faults, specs_of
from pgsim.search.file_points import FileSurvey

KINDS = ["kill", "power_loss", "io_error"]


def survey_of(folder, random_name):
    """Two ranks save three times, each through a file with a random name."""
    log = []
    for rank in (0, 1):
        log.append(events.Rank(rank, 2, "", pid=10 + rank))
        log.append(events.Placed(rank, rank, None, pid=10 + rank))
        for step in (2, 4, 6):
            part = f"{folder}/scratch/my [run]/step-{step}/{random_name}.part"
            calls = [("open", ""), *[("write", "")] * 9, ("rename", f"{folder}/scratch/{rank}.pt")]
            log += [
                events.FileMoment(rank, step, io, True, part, new, pid=10 + rank)
                for io, new in calls
            ]
    return JobState(log), Path(folder)


@pytest.fixture
def points():
    first = survey_of("/runs/first", "tmpa_b1c")
    return FileSurvey(first, survey_of("/runs/second", "tmpx9yzq")).points_in(*first)


def test_like_calls_share_a_pattern_that_holds_in_every_trial(points):
    pattern = "path='*/scratch/my [[]run]/step-*/*.part'"
    by_place = {
        p.place: [q.nth for q in points if (q.place, q.rank) == (p.place, 1)] for p in points
    }
    assert by_place == {
        f"io=open {pattern}": [1, 2, 3],
        f"io=write {pattern}": [1, 5, 9, 10, 14, 18, 19, 23, 27],
        f"io=rename {pattern}": [1, 2, 3],
    }


def test_each_distinct_point_comes_once_before_any_twice(points):
    order = list(distinct_first(points, KINDS, seed=1))
    assert sorted(order) == sorted(single_faults(points, KINDS))
    distinct = len({choice.likeness for choice in order})
    assert len({choice.likeness for choice in itertools.islice(order, distinct)}) == distinct == 18
    assert {choice.kind for choice in order[:3]} == set(KINDS)


def test_a_rank_that_is_to_die_is_held_back_on_its_own_host(points):
    hold, loss = make_plan(specs_of([Choice("power_loss", points[-1])]), hosts=2).faults
    assert (hold.kind.name, loss.kind.name, loss.values["host"]) == ("stall", "power_loss", (1,))
    assert all(hold.values[key] == loss.values[key] for key in ("rank", "io", "path", "nth"))
    assert len(specs_of([Choice("io_error", points[-1])])) == 1


def search(script, tmp_path, **options):
    return pgsim.explore(
        [script, "{PGSIM_SCRATCH}"],
        preset="checkpoint",
        same=r"weights \w+",
        world_size=2,
        restarts=2,
        seed=1,
        out=tmp_path / "search",
        **options,
    )


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_it_finds_a_missing_sync_and_clears_the_example(script, tmp_path):
    example = EXAMPLES / "durable_save.py"
    unsynced = script(example.read_text().replace("os.fsync(file.fileno())", "pass"))
    found = search(unsynced, tmp_path / "flawed", trials=25)
    assert found.bugs and all("power_loss" in " ".join(bug.faults) for bug in found.bugs)
    cleared = search(example, tmp_path / "sound", trials=60)
    assert (cleared.bugs, cleared.conclusive) == ([], 60)
