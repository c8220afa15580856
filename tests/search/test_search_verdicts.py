"""What a search makes of its trials. The runs are made up, so no job starts."""

import dataclasses
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from histories import Story

import pgsim
from pgsim.base.secrets import Secrets
from pgsim.diagnosis.findings import Diagnosis, Finding
from pgsim.diagnosis.races import Access, Race
from pgsim.diagnosis.values import VALUES
from pgsim.record import events
from pgsim.record.history import History
from pgsim.record.state import JobState
from pgsim.report.run import FaultResult
from pgsim.search.code import code_named_in
from pgsim.search.judge import Judge
from pgsim.search.limits import Cut
from pgsim.search.sharing import SharedFiles

REFUSED = "the job called cuLaunchKernel, which is not simulated"
WRONG = Finding(VALUES, "rank 1 got another result from all_reduce at train.py:9", [1], 1.0)


@pytest.fixture
def passed(markup_run):
    fine = {"outcome": "completed", "exit_code": 0, "errors": [], "real_seconds": 1, "attempts": 1}
    return dataclasses.replace(markup_run, **fine, faults=[], ranks=[], diagnosis=Diagnosis())


@pytest.fixture
def search(passed, monkeypatch, tmp_path):
    """Kills one rank at each of four steps. `changes_at` has, by step, what differs from a pass."""

    def explore(changes_at, events=(), **options):
        def run(job, folder, limits):
            changes = dict(changes_at.get(int(job["faults"][0][-1]), {})) if job["faults"] else {}
            cut, fired = changes.pop("cut", None), changes.pop("fired", 1)
            faults = [FaultResult(spec, fired, [], []) for spec in job["faults"]]
            moments = [
                {"event": "moment", "key": "step", "step": step, "phase": "", "call": "", "op": ""}
                for step in range(1, 5)
            ]
            log = [{"event": "launched", "store": ""}, *moments, *events]
            (folder / "job").mkdir(parents=True)
            (folder / "job" / "events.jsonl").write_text(
                "".join(json.dumps({"pid": 1, "rank": 0, **event}) + "\n" for event in log)
            )
            (folder / "output.log").write_text(changes.pop("output", "weights 1"))
            report = dataclasses.replace(passed, faults=faults, **changes)
            (folder / "report.json").write_text(report.to_json())
            return cut

        runner = SimpleNamespace(capacity=1, run=run, stop=lambda: None, close=lambda: None)
        monkeypatch.setattr("pgsim.search.explore._make_runner", lambda *_: runner)
        return pgsim.explore(["true"], kinds="kill", out=tmp_path / "search", echo=True, **options)

    return explore


def late(seconds):
    return {"cut": Cut("late", seconds), "interrupted_by": "SIGINT", "outcome": "failed"}


def test_it_says_what_share_it_covered_and_claims_all_only_if_none_was_cut(search, capsys):
    cut = [{"event": "survey_cut"}]
    assert search({}, cut, trials=1).points_covered == 1
    assert "1 of 4 fault points (25%), and 1 of 4 single faults (25%)" in capsys.readouterr().out
    assert not search({}, cut).is_exhausted
    said = capsys.readouterr().out
    assert "the survey of rank 0 was cut" in said and "every single fault" not in said


def test_a_fault_that_did_not_fire_covers_nothing_and_is_no_error(search):
    unfired = {"fired": 0, "errors": ["the fault 'kill rank=0 step=2' never fired"]}
    result = search({2: unfired})
    assert (result.unfired, result.points_covered, result.errors) == (1, 3, [])
    assert result.is_exhausted


def test_an_error_in_a_trial_is_an_error_of_the_search(search, capsys):
    with pytest.raises(pgsim.PgsimError, match=f"step=2' has an error: {REFUSED}") as raised:
        search({2: {"errors": [REFUSED]}})
    result = raised.value.exploration
    assert not isinstance(raised.value, pgsim.UsageError) and result.unfired == 0
    assert f"pgsim report {result.errors[0].folder}" in capsys.readouterr().out


def test_output_that_was_cut_neither_passes_nor_fails_same(search):
    with pytest.raises(pgsim.PgsimError, match=r"step=2' has an error: .* same cannot compare"):
        search({2: {"output": "", "output_bytes_dropped": 9}}, same=r"weights \d")


def test_a_trial_that_hung_is_a_bug_whatever_its_errors(search):
    result = search({step: {"outcome": "hung", "errors": [REFUSED]} for step in (3, 4)})
    (bug,) = result.bugs
    assert bug.faults == ["kill rank=0 step=3"] and pgsim.load(bug.folder).outcome == "hung"
    assert len(result.errors) == 2


def test_a_race_in_a_trial_is_a_bug_unless_races_are_only_reported(search, passed):
    first, second = (Access("add_", True, "stream 3", f"/a/save.py:{n}", []) for n in (4, 9))
    race = Race("write_after_write", "wait_stream", [0], 1, 1.0, first, second)
    reported = {"races": [race], "options": {**passed.options, "races": "report"}}
    (bug,) = search({2: reported, 3: {"races": [race], "exit_code": 123}}).bugs
    assert (bug.faults, bug.trials) == (["kill rank=0 step=3"], 1)
    assert (
        "add_ at save.py:9 may write before add_ at save.py:4 has; call wait_stream" in bug.detail
    )


def test_a_trial_that_the_budget_cuts_is_kept_named_and_run_again(search, capsys):
    search({}, trials=1)
    (trial,) = search({step: late(3) for step in range(1, 5)}).unfinished
    assert f"'{trial.faults[0]}'; pgsim report {trial.folder}" in capsys.readouterr().out
    with pytest.raises(pgsim.PgsimError, match="may hang, as it was still running after 100 s"):
        search({step: late(100) for step in range(1, 5)})
    assert search({}).points_covered == 4


def test_a_search_that_finished_no_trial_is_an_error(search):
    with pytest.raises(pgsim.PgsimError, match="nothing is proved"):
        search({step: late(3) for step in range(1, 5)})


@pytest.mark.parametrize(
    ("clean_findings", "restart", "weights", "is_bug"),
    [
        ([], False, 0, True),
        ([dataclasses.replace(WRONG, summary=WRONG.summary.replace("1", "2"))], False, 0, False),
        (
            [
                dataclasses.replace(
                    WRONG, calls=[SimpleNamespace(op="all_reduce", source="train.py:7")]
                )
            ],
            False,
            0,
            True,
        ),
        ([], True, 0, False),
        ([], True, 7, True),
        ([], True, None, True),
    ],
)
def test_a_wrong_value_counts_unless_it_is_usual_or_a_restart_undid_it(
    passed, clean_findings, restart, weights, is_bug
):
    def stored(findings, *stories):
        run = dataclasses.replace(passed, diagnosis=Diagnosis(findings=findings))
        rounds = [round_ for story in stories for round_ in story.history.rounds]
        return SimpleNamespace(run=run, history=History(rounds, 9))

    clean, last = Story(2), Story(2)
    clean.step()
    last.step(weights={0: weights, 1: weights})
    for member in last.members if restart else []:
        member.start = 5
    trial = stored([WRONG], *([Story(2), last] if restart else [last]))
    judge = Judge("completes", None, None, Secrets())
    violation = judge.violation(trial, stored(clean_findings, clean))
    assert (violation and violation.cause) == ("the ranks' values differ" if is_bug else None)


def test_a_download_may_be_shared_but_not_what_a_trial_leaves():
    def admit(name, use, path):
        state = JobState([events.File(use, path)])
        files.admit(state, Path(name), is_clean=name == "clean")

    files = SharedFiles()
    admit("clean", "write", "/data")
    admit("one", "read", "/data")
    admit("two", "write", "/recovered")
    with pytest.raises(pgsim.UsageError, match="writes '/recovered'"):
        admit("three", "read", "/recovered")


def test_scripts_are_found_in_a_shells_line_and_in_each_other(script, tmp_path):
    files = {script("#!/bin/sh\n. ./env.sh", "go"), script("", "env.sh"), script("", "my job.py")}
    script("", "log")
    assert set(code_named_in(["sh", "-c", "./go; python 'my job.py' > log"], tmp_path)) == files
