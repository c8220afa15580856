import contextlib
import json
import os
import re
import select
import signal
import site
import socket
import subprocess
import sys
from collections import Counter
from itertools import islice

import psutil
import pytest
from conftest import EXAMPLES
from hypothesis import given
from hypothesis import strategies as st

import pgsim
from pgsim.faults.plan import make_plan
from pgsim.native.build import cache_folder
from pgsim.record import events
from pgsim.record.state import JobState
from pgsim.search import choices
from pgsim.search.choices import Choice
from pgsim.search.points import Point, has_used_every_restart
from pgsim.search.shrink import shrink

PLACES = ["step", "phase=init", "phase=backward", "call=save", "op=all_reduce"]
POINTS = [Point(place, nth, rank) for place in PLACES for nth in range(1, 9) for rank in range(3)]
# It cannot survive a death while it repairs the damage of the first.
FRAGILE = """
    import os, pathlib, sys, torch.distributed as dist
    marks = pathlib.Path(sys.argv[1])
    if (marks / "repairing").exists():
        sys.exit(1)
    if os.environ["TORCHELASTIC_RESTART_COUNT"] != "0":
        (marks / "repairing").touch()
    dist.init_process_group("nccl")
    (marks / "repairing").unlink(missing_ok=True)
    os._exit(0)
"""
# Only its recovery imports pkg.recovery.
SPINNER = """
    import os, sys, tempfile, torch.distributed as dist
    with tempfile.TemporaryFile() as unique, open("log", "a") as log:
        print(sys.argv, file=log)
    try:
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    except Exception:
        import pkg.recovery
    os._exit(0)
"""
SAVER = """
    import os, sys, torch, torch.distributed as dist
    dist.init_process_group("nccl")
    try:
        torch.save({}, sys.argv[1])
    finally:
        os._exit(0)
"""
FLAWED = [EXAMPLES / "flawed_trainer.py", "{PGSIM_SCRATCH}"]


@given(st.integers(0, 2**64 - 1))
def test_the_order_is_seeded_valid_and_covers_every_kind_and_place_first(seed):
    order = list(choices.covering(POINTS, choices.USUAL_KINDS, seed))
    assert order == list(choices.covering(POINTS[::-1], choices.USUAL_KINDS, seed))
    assert len(set(order)) == len(order) and {c.point for c in order} == set(POINTS)
    pairs = {(choice.kind, choice.point.place) for choice in order}
    assert {(choice.kind, choice.point.place) for choice in order[: len(pairs)]} == pairs
    assert len(make_plan(choices.specs_of(order[:2])).faults) == 2


def test_the_fleet_preset_draws_in_proportion_and_leaves_out_what_the_device_lacks():
    points = [Point("op=all_reduce", nth, 0) for nth in range(1, 2000)]
    kinds = choices.usable_kinds([], "fleet", "cuda", hardware=False)
    drawn = Counter(choice.kind for choice in islice(choices.weighted(points, kinds, 1), 2000))
    shares = {kind: weight / sum(kinds.values()) for kind, weight in choices.FLEET.items()}
    assert {kind: count / 2000 for kind, count in drawn.items()} == pytest.approx(shares, abs=0.03)
    assert "watchdog_stall" not in choices.usable_kinds([], "fleet", "cpu", hardware=False)


@given(st.integers(1, 8), st.integers(0, 2), st.booleans())
def test_shrinking_drops_the_idle_fault_and_finds_the_earliest_place(nth, rank, is_second):
    def fails(plan):
        return any(c.kind == "kill" and c.point.nth >= nth and c.point.rank >= rank for c in plan)

    plan = [Choice("kill", Point("call=save", 8, 2)), Choice("oom", Point("step", 5, 1))]
    *_, smallest = shrink(tuple(plan[:: -1 if is_second else 1]), POINTS, fails)
    assert smallest == (Choice("kill", Point("call=save", nth, rank)),)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kinds": "kil"}, "unknown kind 'kil'"),
        ({"kinds": "kill step=2"}, "has step, which the search chooses"),
        ({"kinds": "uce"}, "cannot be given on cuda"),
        ({"kinds": "link_down"}, "--hosts 2"),
        ({"kinds": "kill", "preset": "fleet"}, "expected one of the two"),
        ({"preset": "flet"}, "preset is 'flet'; expected .*fleet"),
        ({"property": "lives"}, "completes, never-hangs"),
        ({"same": "("}, "expected a regular expression"),
        ({"budget": "soon"}, "budget is 'soon'"),
        ({"trials": 0}, "trials is 0"),
        ({"restarts": -1}, "restarts is -1"),
        ({"faults": "kill"}, "explore has no option 'faults'"),
    ],
)
def test_bad_options_are_refused_before_anything_starts(tmp_path, options, message):
    with pytest.raises(pgsim.UsageError, match=message):
        pgsim.explore(["true"], out=tmp_path / "search", **options)
    assert not (tmp_path / "search").exists()


def test_a_job_that_fails_by_itself_or_has_no_ranks_is_refused(tmp_path):
    with pytest.raises(pgsim.UsageError, match="failed with no fault at all"):
        pgsim.explore(["false"], out=tmp_path / "one")
    with pytest.raises(pgsim.UsageError, match="no process joined a process group"):
        pgsim.explore(["true"], out=tmp_path / "two")
    with pytest.raises(pgsim.UsageError, match="holds another search: command was"):
        pgsim.explore(["true"], out=tmp_path / "one")
    with pytest.raises(pgsim.UsageError, match="holds no search"):
        pgsim.explore(["true"], out=tmp_path)


def test_an_interrupted_search_resumes_and_finds_a_second_fault_in_recovery(script, cli, tmp_path):
    options = ["--kind=kill", "--jobs=1", "--out=search", "-n1", "--restarts=2"]
    arguments = ["explore", *options, script(FRAGILE), "{PGSIM_SCRATCH}"]
    command = [sys.executable, "-m", "pgsim", *arguments]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as search:
        progress = next((line for line in search.stderr if "trial 1" in line), "")
        descendants = psutil.Process(search.pid).children(recursive=True)
        # The kernel may give a signal to any thread. It prefers the one whose id it was sent to.
        threads = {thread.id for thread in psutil.Process(search.pid).threads()}
        os.kill(max(threads - {search.pid}), signal.SIGINT)
        assert "to go on, run the same command with --out" in search.stdout.read()
    assert "kill rank=0 phase=init nth=1: ok" in progress and search.returncode == 130
    assert not [process for process in descendants if process.is_running()]

    result = cli(*arguments)
    assert result.returncode == 1 and "trial 1:" not in result.stderr, result
    (bug,) = json.loads((tmp_path / "search" / "bugs.json").read_text())["bugs"]
    assert bug["is_minimal"] and bug["faults"] == [
        "kill rank=0 phase=init nth=1 id=first",
        "kill rank=0 phase=init nth=1 attempt=2 after=first",
    ]
    assert pgsim.load(bug["folder"]).outcome == "failed"
    listed = cli("explore", "--list", *arguments[1:])
    assert listed.stdout == "phase=init nth=1  on rank 0\n1 fault point\n"


def test_a_spin_is_a_bug_no_secret_is_kept_and_a_changed_module_ends_the_search(
    script, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("pgsim.search.trials._SPINNING", (1, 1.5))
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "1")
    (tmp_path / "pkg").mkdir()
    script(SPINNER, "pkg/train.py")
    recovery = script("import os\nwhile not os.path.exists('flag'): pass", "pkg/recovery.py")
    command, out = ["python", "-m", "pkg.train", "--hf-token", "Zq81Xw73"], tmp_path / "search"
    options = {"kinds": "raise message=Zq81Xw73", "cwd": tmp_path, "out": out}
    (bug,) = pgsim.explore(command, echo=True, **options).bugs
    assert bug.cause == "the job spins" and "rank 0 was still busy at recovery.py:2" in bug.detail
    kept = "".join([*capsys.readouterr(), *(file.read_text() for file in out.glob("*.json*"))])
    assert "Zq81" not in kept and "***" in kept

    recovery.write_text("")
    with pytest.raises(pgsim.UsageError, match=r"pkg/recovery\.py' has changed"):
        pgsim.explore(command, **options)


def test_a_fixed_checkpoint_path_is_refused_and_an_earlier_file_there_is_spared(script, tmp_path):
    job, options = script(SAVER), {"world_size": 1, "cwd": tmp_path}
    with pytest.raises(pgsim.UsageError, match=r"writes '.*/last\.pt', .* \{PGSIM_SCRATCH\}"):
        pgsim.explore([job, "last.pt"], out=tmp_path / "one", **options)
    (precious := tmp_path / "last.pt").write_text("a week of training")
    with pytest.raises(pgsim.UsageError, match=r"would overwrite or remove '.*/last\.pt'"):
        pgsim.explore([job, precious], out=tmp_path / "two", **options)
    assert precious.read_text() == "a week of training"


def test_same_finds_a_result_that_a_restart_changes(script, cli, tmp_path):
    job = script("""
        import os, torch.distributed as dist
        dist.init_process_group("nccl")
        print("total", os.environ["TORCHELASTIC_RESTART_COUNT"])
        os._exit(0)
    """)
    options = ["--kind=kill", "--trials=1", "--out=search", "-n1", "--restarts=1"]
    result = cli("explore", "--same", r"total \d", *options, job)
    assert result.returncode == 1 and "it printed 'total 1' for 'total 0'" in result.stdout, result


def test_no_second_fault_follows_the_last_restart(script, tmp_path):
    options = {"world_size": 1, "restarts": 1, "kinds": "kill", "trials": 2, "jobs": 1}
    result = pgsim.explore([script(FRAGILE), "{PGSIM_SCRATCH}"], out=tmp_path / "search", **options)
    assert result.conclusive and not result.bugs


@pytest.mark.parametrize(
    ("left_to_torchrun", "requeued_attempts", "is_used_up"),
    [
        ([1, 0], 0, True),
        ([1], 0, False),
        ([], 0, False),
        ([], 3, True),
        ([0], 2, False),
        ([1], 3, False),
    ],
)
def test_restarts_are_used_up_only_if_no_launcher_has_one(
    left_to_torchrun, requeued_attempts, is_used_up
):
    keepers = [events.AttemptKeeper()] * requeued_attempts
    state = JobState([*keepers, *map(events.RestartsLeft, left_to_torchrun)])
    assert has_used_every_restart(state, 2) == is_used_up


@pytest.mark.slow
def test_a_wrong_value_is_a_bug_with_no_check_given(train_script, tmp_path):
    options = {"world_size": 3, "kinds": "corrupt with=bitflip in=output", "trials": 2, "seed": 1}
    (bug,) = pgsim.explore([train_script], out=tmp_path / "search", **options).bugs
    assert bug.cause == "the ranks' values differ"


@pytest.mark.slow
@pytest.mark.parametrize(
    "check",
    ["grep -q 'attempts.: 1' $PGSIM_TRIAL/report.json", lambda run, clean: run.attempts == 1],
)
def test_the_users_own_check_decides(script, tmp_path, check):
    options = {"world_size": 1, "restarts": 2, "kinds": "kill", "out": tmp_path / "search"}
    (bug,) = pgsim.explore([script(FRAGILE), "{PGSIM_SCRATCH}"], check=check, **options).bugs
    assert bug.cause == "the result is wrong after a restart" and "the check" in bug.detail


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_the_examples_three_bugs_are_found_and_none_once_they_are_fixed(tmp_path):
    options = {"world_size": 2, "restarts": 3, "same": r"weights \w+", "seed": 1, "trials": 70}
    bugs = pgsim.explore(FLAWED, out=tmp_path / "flawed", budget="1h", **options).bugs
    assert all(bug.is_minimal and len(bug.faults) == 1 for bug in bugs) and len(bugs) == 3, bugs
    for sign in ("torch.serialization:_save", "oom ", "wrong after a restart"):
        assert any(sign in bug.faults[0] + bug.cause for bug in bugs)
    fixed = pgsim.explore([*FLAWED, "--fixed"], out=tmp_path / "fixed", budget="1h", **options)
    assert (fixed.bugs, fixed.trials) == ([], 70)


@pytest.mark.slow
def test_trials_run_on_a_local_ray_cluster_that_asks_no_other_machine(
    script, tmp_path, monkeypatch
):
    # Ray's requests go through `requests`, which would send them all to this proxy.
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1,localhost,::1")
        monkeypatch.delenv("RAY_ADDRESS", raising=False)
        monkeypatch.setenv("PYTHONUSERBASE", site.getuserbase())
        (home := tmp_path / "home").mkdir()
        monkeypatch.setenv("PGSIM_CACHE", str(cache_folder()))
        monkeypatch.setenv("HOME", str(home))
        addresses = set()

        def note_listeners(run, clean):
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if re.search("ray|gcs", " ".join(process.cmdline()[:3])):
                        listening = [c for c in process.net_connections() if c.status == "LISTEN"]
                        addresses.update(c.laddr.ip.removeprefix("::ffff:") for c in listening)

        # torch's TCPStore may ask the name server what loopback is called, so the job has none.
        job = script("""
            import os, torch.distributed as dist
            print("RAY_JOB_ID" in os.environ, os.environ["HOME"], flush=True)
            dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
            os._exit(0)
        """)
        for name in ("first", "second"):
            options = {"kinds": "kill", "check": note_listeners, "out": tmp_path / name}
            (bug,) = pgsim.explore(["python", job], ray=True, **options).bugs
            assert f"True {home}" in pgsim.load(bug.folder).output
        assert not select.select([proxy], [], [], 0)[0]
    assert addresses <= {"127.0.0.1", "::1"} and addresses and not list(home.glob("*ray*"))


def test_trials_come_from_one_server_with_the_jobs_libraries_that_ends_with_them(script, tmp_path):
    (tmp_path / "site-packages").mkdir()
    for number in range(100):
        script("", f"site-packages/part{number}.py")
    parts = ", ".join(f"part{number}" for number in range(100))
    script(f"import os, {parts}; IMPORTER = os.getpid()", "site-packages/heavy.py")
    job = script("""
        import os, heavy, torch.distributed as dist
        with open("starts", "a") as log:
            print(os.getppid(), heavy.IMPORTER == os.getpid(), file=log)
        dist.init_process_group("nccl")
        os._exit(0)
    """)
    env = {**os.environ, "PYTHONPATH": str(tmp_path / "site-packages")}
    options = {"world_size": 1, "restarts": 2, "kinds": "kill", "trials": 2, "jobs": 1}
    result = pgsim.explore([job], cwd=tmp_path, env=env, out=tmp_path / "search", **options)
    starts = (tmp_path / "starts").read_text().splitlines()
    launcher = int(starts[0].split()[0])
    assert (result.trials, result.bugs) == (2, []) and not psutil.pid_exists(launcher)
    assert starts == [f"{launcher} True", *[f"{launcher} False"] * 6]
