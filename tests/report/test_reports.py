import dataclasses
import html.parser
import json
import os
import pickle
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT
from histories import Story

import pgsim
from pgsim.diagnosis.verdict import diagnose
from pgsim.job.replay import describe_replay
from pgsim.report.stored import open_stored
from pgsim.report.summary import summarize
from pgsim.report.views.perfetto import trace_json
from pgsim.report.views.timeline import make_timeline

FIRST_RELEASE = ROOT / "tests" / "data" / "run-format-1"


@pytest.fixture
def copy(markup_run, tmp_path):
    return shutil.copytree(markup_run.folder, tmp_path / "copy")


def test_results_give_each_attempts_exit_signal_sender_exception_and_output(markup_run):
    first, second, *restarted = markup_run.ranks
    assert (first.signal, first.signal_sender) == ("SIGTERM", "launcher")
    assert (second.signal, second.signal_sender) == ("SIGKILL", "fault")
    assert (restarted[1].exit_code, restarted[1].exception.type) == (1, "ValueError")
    assert "markup.py" in restarted[1].exception.traceback and first.exception is None
    for rank in markup_run.ranks:
        said = [line for line in rank.output.splitlines() if "says" in line]
        assert said == [f"{how}: rank {rank.rank} says {rank.attempt}" for how in ("print", "libc")]
    fault = markup_run.faults[0]
    assert 0 < fault.seconds_to_detection < fault.seconds_to_resumption
    assert fault.firings[0].seconds + fault.seconds_to_resumption > restarted[0].started_seconds


def test_a_stored_run_opens_as_it_ended(markup_run):
    stored = pgsim.load(markup_run.folder)
    assert stored == markup_run and stored.ranks[3].output == markup_run.ranks[3].output


def test_the_jobs_text_adds_nothing_to_the_page(markup_run):
    tags, text = [], []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = text.append
    parser.feed((markup_run.folder / "report.html").read_text())
    assert [tag for tag, _ in tags if tag in ("script", "img", "marquee")] == ["script"] * 2
    assert not [tag for tag, attributes in tags if attributes.keys() & {"src", "href", "onerror"}]
    assert "".join(text).count("<img src=x onerror=") >= 3


def test_the_trace_has_each_ranks_calls_faults_and_restarts(markup_run):
    events = json.loads((markup_run.folder / "trace.json").read_text())["traceEvents"]
    names = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    seen = {(names[event["pid"]], event.get("cat"), event["ph"]) for event in events}
    assert {
        ("rank 1", "fault", "i"),
        ("rank 0", "restart", "i"),
        ("rank 0", "completed", "X"),
    } <= seen


def test_idle_time_is_folded_and_calls_in_flight_together_get_tracks(markup_run):
    story = Story(2)
    story.train(50)
    story.block([0])
    story.block([0])
    story.time_out(0)
    timeline = make_timeline(markup_run, story.history)
    assert story.now - sum(end - start for start, end in timeline.folds()) < 0.5
    events = json.loads("".join(trace_json(timeline)))["traceEvents"]
    assert len({event["tid"] for event in events if event.get("cat") == "unfinished"}) == 2


def test_findings_that_read_the_same_are_summarized_once(markup_run):
    story = Story(2)
    story.block([0])
    story.time_out(0)
    once = diagnose(story.history, "failed")
    twice = dataclasses.replace(once, findings=once.findings * 2)
    summaries = {summarize(dataclasses.replace(markup_run, diagnosis=d)) for d in (once, twice)}
    assert len(summaries) == 1 and summaries.pop().count("rank 0 waited for rank 1") == 1


def test_report_shows_the_summary_and_writes_missing_views(cli, copy):
    (copy / "report.html").unlink()
    result = cli("report", copy)
    assert result.returncode == 0 and "diagnosis: rank 1 was ended by SIGKILL" in result.stdout
    assert "\x1b" not in result.stdout and "<canvas" in (copy / "report.html").read_text()


@pytest.mark.parametrize("damage", ["gone", "halved", "wrong type", "all halved"])
def test_a_run_that_was_cut_short_says_so_and_shows_the_rest(cli, copy, damage):
    report = copy / "report.json"
    cut = {"halved": [report], "all halved": [report, *copy.glob("job/[co][ao]*")]}.get(damage, [])
    for file in cut:
        os.truncate(file, file.stat().st_size // 2 + 1)
    if damage == "gone":
        report.unlink()
    if damage == "wrong type":
        report.write_text(json.dumps({**json.loads(report.read_text()), "ranks": 5}))
    result = cli("report", copy)
    assert result.returncode == 125 and "cut short" in result.stdout, result
    assert "rank 1 was ended by SIGKILL" in result.stdout and "the job failed" not in result.stdout


@pytest.mark.parametrize("command", ["report", "replay"])
def test_a_missing_foreign_or_newer_folder_says_which(cli, copy, tmp_path, command):
    (copy / "report.json").write_text('{"format": 9, "outcome": "hung"}')
    expected = {
        "nowhere": "'nowhere' is missing",
        tmp_path: "holds no run",
        copy: "format 9, from a newer pgsim; expected 1, so upgrade pgsim to open it; "
        "its outcome is 'hung'",
    }
    for folder, message in expected.items():
        result = cli(command, folder)
        assert result.returncode == 2 and message in result.stderr, result


@pytest.fixture
def first_release(tmp_path):
    """Runs that 64243c6 made, moved here with their project. That pgsim is no longer installed."""
    moved = shutil.copytree(FIRST_RELEASE, tmp_path / "old")
    project = moved / "project"
    (project / "test_sum.py.txt").rename(project / "test_sum.py")
    for report in moved.glob("*/report.json"):
        report.write_text(report.read_text().replace("/tmp/demo/project", str(project)))
    call = moved / "marked" / "job" / "call"
    _, files, function = pickle.loads(call.read_bytes())
    files = {name: str(project / os.path.basename(path)) for name, path in files.items()}
    call.write_bytes(pickle.dumps(([str(project), *sys.path], files, function)))
    return moved


@pytest.mark.parametrize(
    ("name", "cause", "calls"), [("script", "silent_device", 3), ("marked", "signal", 1)]
)
def test_a_run_of_the_first_release_opens_and_replays(cli, first_release, name, cause, calls):
    old = first_release / name
    stored = open_stored(old)
    run = stored.run
    assert (run.outcome, run.diagnosis.cause, run.diagnosis.culprits) == ("failed", cause, [1])
    assert run.faults[0].fired == 1 and "rank 1 step 1 total 2.0" in run.ranks[1].output
    culprit = stored.history.rounds[0].members[1]
    assert [call.site.op for call in culprit.calls].count("all_reduce") == calls
    assert diagnose(stored.history, run.outcome).cause == cause
    assert (
        cli("report", old).returncode == 0 and "step 1 total" in (old / "report.html").read_text()
    )

    result = cli("replay", old, "--out", first_release / "again")
    assert "the replay ended as the first run did" in result.stderr, result.stderr
    assert (first_release / "again" / "plan.json").read_bytes() == (old / "plan.json").read_bytes()


def test_a_replay_keeps_options_and_tuning_and_says_if_the_outcome_differs(
    script, tmp_path, monkeypatch
):
    job = script(
        'echo "$TORCH_X$TORCH_Y $MODE $NCCL_API_KEY $PGSIM_DEVICES" "$1"/*; '
        'touch "$1/x"; mkdir once',
        "j",
    )
    env = {**os.environ, "TORCH_X": "kept", "MODE": "own", "NCCL_API_KEY": "secret"}
    command = ["sh", job, "{PGSIM_SCRATCH}"]
    first = pgsim.run(command, devices=3, cwd=tmp_path, env=env, out=tmp_path / "first")
    monkeypatch.setenv("TORCH_Y", "today's")
    again = pgsim.replay(first.folder, out=tmp_path / "again")
    assert (
        again.output.startswith(f"kept own secret 3 {again.scratch}/*\n")
        and (again.scratch / "x").exists()
    )
    assert "the outcome was completed, and is now failed" in describe_replay(first, again)
    with pytest.raises(pgsim.UsageError, match="in the run to replay"):
        pgsim.replay(first.folder, out=first.folder)
    assert pgsim.run(command, cwd=tmp_path, out=first.folder).output.split()[1].endswith("/*")


@pytest.mark.slow
def test_a_long_job_has_a_bounded_record_and_its_dumps_open_in_torchs_analyser(run_job, script):
    job = script("""
        import os, time, torch, torch.distributed as dist
        torch.cuda.set_device(rank := int(os.environ["RANK"]))
        dist.init_process_group("nccl")
        x = torch.zeros(1, device="cuda")
        for _ in range(33_000 + (rank == 0)):
            dist.all_reduce(x)
        x.cpu()
        time.sleep(10**4)
    """)
    slow_dumps = {"TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "15000", "TORCH_FR_BUFFER_SIZE": "20"}
    run = run_job(job, world_size=2, env=slow_dumps)
    assert run.diagnosis.culprits == [1] and "SeqNum=33001" in run.diagnosis.summary
    assert [file.stat().st_size for file in run.folder.glob("job/calls-*")] == [16 + 32768 * 88] * 2
    assert (run.folder / "job" / "events.jsonl").stat().st_size < 20_000

    analyser = [sys.executable, "-m", "torch.distributed.flight_recorder.fr_trace"]
    result = subprocess.run(
        [*analyser, run.folder / "dumps", "--prefix=rank_"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "sequence number: 33001" in result.stderr and "missing ranks: {1}" in result.stderr
