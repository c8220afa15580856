"""What becomes of a race once a rank has logged it."""

import dataclasses
import json
import subprocess
import sys

import pytest
from conftest import EXAMPLES

import pgsim
from pgsim.diagnosis.causes import NONE, UNKNOWN
from pgsim.diagnosis.failures import EXCEPTION
from pgsim.diagnosis.findings import Diagnosis, Finding
from pgsim.diagnosis.races import known_races_met, races_in, with_race
from pgsim.faults.plan import make_plan
from pgsim.record import events
from pgsim.record.counters import Counters
from pgsim.record.history import History
from pgsim.record.state import JobState
from pgsim.report.summary import summarize
from pgsim.report.verdict import Ending, judge

EXAMPLE = EXAMPLES / "race.py"


def test_the_example_fails_with_both_lines_and_the_missing_call(tmp_path):
    with pytest.raises(pgsim.RunError, match="the job has a race: max at") as error:
        pgsim.run([EXAMPLE], world_size=2, out=tmp_path)
    run = error.value.run
    assert (run.outcome, run.exit_code, run.command_exit_code) == ("completed", 123, 0)
    (race,) = run.races
    assert (race.count, race.ranks, run.diagnosis.culprits) == (6, [0, 1], [0, 1])
    assert pgsim.load(tmp_path).races == [race]
    assert json.loads((tmp_path / "report.json").read_text())["races"][0]["missing"] == "wait"

    readme = (EXAMPLES.parent / "README.md").read_text().splitlines()
    shown = [line for line in summarize(run).splitlines() if "race.py:" in line]
    assert len(shown) == 4 and set(shown[1:]) <= set(readme)
    page = (tmp_path / "report.html").read_text()
    assert "Fix: call wait() on the work of all_reduce" in page and f"{EXAMPLE}:9 in step" in page


def test_off_finds_none_and_a_process_with_no_rank_is_checked(run_job, script):
    job = script(
        """
        import torch
        x = torch.ones(4, device="cuda")
        with torch.cuda.stream(torch.cuda.Stream()):
            x.add_(1)
        """,
        "<b>größe.py",
    )
    assert run_job(sys.executable, job, races="off").races == []
    run = run_job(sys.executable, job, races="report")
    assert (run.exit_code, run.diagnosis.cause, run.races[0].ranks) == (0, "race", [])
    assert run.races[0].second.source == f"{job}:5"
    assert "<b>" not in (run.folder / "report.html").read_text()


def test_a_marked_test_fails_with_the_race(tmp_path, script):
    test = script(
        f"""
        import runpy, pytest

        @pytest.mark.pgsim(world_size=2)
        def test_it():
            runpy.run_path({str(EXAMPLE)!r})
        """,
        "test_it.py",
    )
    command = [sys.executable, "-m", "pytest", test, f"--basetemp={tmp_path / 'base'}"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 1 and "the job has a race" in result.stdout
    assert "fix:    call wait()" in result.stdout


def test_a_search_stops_at_a_race_in_its_clean_run(tmp_path):
    with pytest.raises(pgsim.UsageError, match=r"(?s)the job has a race.*fix: +call wait\(\)"):
        pgsim.explore([EXAMPLE], world_size=2, out=tmp_path)


def logged(key, first="a.py:1", second="b.py:2", caller="main.py:3"):
    sides = [
        ("aten::add_", True, "stream 3", s, f"{s} in f\n{caller} in g\n") for s in (first, second)
    ]
    race = events.Race(key, "write_after_write", "wait_stream", *sides[0], *sides[1], time=key)
    return [race, events.RaceMet(key)]


def test_stacks_with_the_same_two_lines_share_an_entry_unless_one_is_ignored():
    log = [
        *logged(1),
        *logged(1),
        *logged(2, "b.py:2", "a.py:1", "other.py:9"),
        *logged(3, "c.py:5"),
    ]
    state = JobState(log, Counters({"races/1": 10, "races/2": 5, "races/3": 1}))

    def counts(*ignored):
        races, passed_over = races_in(state, [], ignored)
        return [race.count for race in races], passed_over

    assert counts() == ([15, 1], 0)
    assert counts(r"^other\.py") == ([10, 1], 0)
    assert counts("a.py", "nothing") == ([1], 1)


def test_a_librarys_known_race_is_named_and_hides_no_other():
    def in_constructor(key, caller):
        race, met = logged(key)
        stack = f"/torch/nn/parallel/distributed.py:9 in __init__\n{caller}\n"
        return [dataclasses.replace(race, first_stack=stack), met]

    state = JobState(in_constructor(1, "/lightning/pytorch/strategies/ddp.py:196 in _setup_model"))
    assert races_in(state, [], ()) == ([], 0) and "Lightning" in known_races_met(state)[0]
    state = JobState(in_constructor(1, "/mine/strategies/ddp.py:5 in _setup_model"))
    assert len(races_in(state, [], ())[0]) == 1 and not known_races_met(state)


@pytest.mark.parametrize(
    ("status", "options", "log", "expected"),
    [
        (0, {}, [], 123),
        (7, {}, [], 7),
        (7, {"expect": "failed"}, [], 123),
        (0, {"expect": "failed"}, [], 1),
        (0, {"races": "report"}, [], 0),
        (0, {}, [events.Error("broken")], 125),
        (0, {"ignore_races": ["a.py"]}, [], 0),
        # What the record had no room for may not be among the ignored.
        (0, {"ignore_races": ["a.py"]}, [events.RaceMet(9)], 125),
    ],
)
def test_a_race_changes_only_a_status_that_would_be_0(status, options, log, expected):
    state = JobState([*logged(1), *log])
    races, _ = races_in(state, [], options.get("ignore_races", ()))
    options = {"expect": None, "races": "fail", **options}
    verdict = judge(Ending(status), make_plan(), [], state, History([], 0), races, options)
    assert verdict.exit_code == expected


def test_a_race_is_the_cause_unless_something_went_wrong_first():
    (race,), _ = races_in(JobState(logged(1)), [], ())
    race = dataclasses.replace(race, seconds=5)

    def causes(diagnosis):
        result = with_race(diagnosis, [race], [])
        return result.cause, [finding.cause for finding in result.findings]

    def raised_at(seconds):
        return Diagnosis([1], "", EXCEPTION, [Finding(EXCEPTION, "", [1], seconds)])

    assert causes(Diagnosis([], "", NONE)) == ("race", ["race"])
    assert causes(raised_at(9)) == ("race", ["race", "exception"])
    assert causes(raised_at(2)) == ("exception", ["exception", "race"])
    assert causes(Diagnosis([], "", UNKNOWN)) == ("unknown", ["race"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"races": "warn"}, "races is 'warn'; expected one of fail, report, off"),
        ({"ignore_races": "*.py"}, r"ignore race is '\*.py'; expected a regular expression"),
        ({"ignore_races": [""]}, "ignore race is ''; expected a regular expression"),
    ],
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(pgsim.UsageError, match=message):
        pgsim.run(["true"], **options)
