"""`pgsim diagnose`, on dumps that torch wrote and on made-up ones."""

import json
import pickle
import random
import shutil
import subprocess
import sys

import pytest
from conftest import DEVICE

import pgsim
from pgsim.production import dump as dump_format

GROUPS = {"0": ("default_pg", [0, 1, 2, 3]), "1": ("tp", [0, 1]), "2": ("tp", [2, 3])}


def call(seq, state="completed", op="all_reduce", group="0", **more):
    return {
        "process_group": (group, GROUPS[group][0]),
        "pg_id": min(int(group), 1),
        "profiling_name": f"nccl:{op}",
        "collective_seq_id": seq,
        "time_created_ns": 10**18 + seq * 10**6,
        "state": state,
        "retired": state == "completed",
        "timeout_ms": 600_000,
        "input_sizes": [[4]],
        "input_dtypes": ["Float"],
        **more,
    }


def dump_of(rank, entries, **more):
    own = {name: group for name, group in GROUPS.items() if rank in group[1]}
    config = {name: {"name": name, "desc": d, "ranks": str(r)} for name, (d, r) in own.items()}
    return {"version": "2.10", "pg_config": config, "pg_status": {}, "entries": entries, **more}


WAITING = [call(1), call(2, "scheduled")]
IDLE = [call(1)]


@pytest.fixture
def dumps(tmp_path):
    folder = tmp_path / "dumps"
    folder.mkdir()

    def write(*by_rank):
        for rank, entries in enumerate(by_rank):
            if entries is not None:
                (folder / f"trace_{rank}").write_bytes(pickle.dumps(dump_of(rank, entries), 2))
        return folder

    return write


@pytest.fixture
def diagnose(tmp_path):
    return lambda folder: pgsim.diagnose(folder, out=tmp_path / "found")


def faults_of(run):
    return json.loads((run.folder / "plan.json").read_text())["faults"]


def test_the_made_up_starts_of_nccl2_do_not_show_that_a_device_is_silent(dumps, diagnose):
    over = call(1, time_discovered_started_ns=10**18, time_discovered_completed_ns=10**18)
    found = diagnose(dumps(*[[over, call(2, "scheduled")]] * 3, None)).diagnosis
    assert (found.cause, found.culprits) == ("absent", [3])


@pytest.mark.every_device
@pytest.mark.slow_on_npu
def test_the_plan_from_a_hangs_dumps_gives_the_same_hang(run_job, train_script, diagnose, tmp_path):
    env = {"TORCH_HCCL_DUMP_ON_TIMEOUT": "1", "TORCH_HCCL_TRACE_BUFFER_SIZE": "100"}
    env |= {"TORCH_HCCL_ENABLE_MONITORING": "1", "HCCL_ASYNC_ERROR_HANDLING": "1"}
    env = {**env, "HCCL_EXEC_TIMEOUT": "0"} if DEVICE == "npu" else {}
    job = (train_script, "--timeout", "20")
    first = run_job(*job, world_size=3, faults="stall rank=2 step=3", env=env)
    found = diagnose(shutil.copytree(first.folder / "dumps", tmp_path / "kept"))
    assert found.diagnosis.culprits == [2], first.output
    again = run_job(*job, world_size=3, plan=found.folder / "plan.json", env=env)
    waits = [run.diagnosis.findings[0].waits[0].call for run in (first, found, again)]
    assert len({(wait.group, wait.seq) for wait in waits}) == 1 and again.diagnosis.culprits == [2]
    named = "a collective" if DEVICE == "npu" else "all_reduce"
    assert [wait.op for wait in waits] == ["all_reduce", named, "all_reduce"]
    assert found.options["device"] == DEVICE


@pytest.mark.parametrize(
    ("entries", "culprits", "cause", "confidence", "fault"),
    [
        (
            [WAITING, IDLE, WAITING, IDLE],
            *([1, 3], "absent", "certain"),
            "stall rank=1,3 op=all_reduce group=default_pg seq=2",
        ),
        (
            # Rank 2 only passes on the wait for rank 3.
            [WAITING, WAITING, [call(1), call(1, "scheduled", group="2")], IDLE],
            *([3], "absent", "certain"),
            "stall rank=3 op=all_reduce group=tp seq=1",
        ),
        ([WAITING, None, WAITING, WAITING], [1], "absent", "possible", "stall rank=1 op="),
        ([WAITING, None, WAITING, IDLE], [3], "absent", "likely", "stall rank=3 op="),
        ([WAITING] * 4, [], "unknown", None, "hang rank=0 op="),
        (
            [WAITING] * 3 + [[call(1), call(2, "scheduled", "broadcast")]],
            *([3], "divergence", "certain", "skip rank=3 op=all_reduce"),
        ),
        (
            [[call(1), call(2), call(3, "scheduled")]] * 3
            + [[call(seq, "scheduled") for seq in (1, 2, 3)]],
            *([3], "stuck_watchdog", "certain", "watchdog_stall rank=3"),
        ),
        (
            [[call(1, "started", time_discovered_started_ns=10**18)]] * 3
            + [[call(0, time_discovered_started_ns=10**18), call(1, "scheduled")]],
            *([3], "silent_device", "likely", "hang rank=3"),
        ),
        (
            [[call(90_000, "scheduled")]] * 3 + [[call(89_999)]],
            *([3], "absent", "certain"),
            "stall rank=3 op=all_reduce group=default_pg nth=3",
        ),
    ],
)
def test_each_sort_of_hang(dumps, diagnose, entries, culprits, cause, confidence, fault):
    run = diagnose(dumps(*entries))
    found = run.diagnosis
    assert (found.culprits, found.cause, found.confidence) == (culprits, cause, confidence)
    assert [spec[: len(fault)] for spec in faults_of(run)] == [fault]
    assert pgsim.load(run.folder).diagnosis == found


def test_a_healthy_job_has_no_culprit_and_no_fault(dumps, diagnose):
    run = diagnose(dumps(IDLE, IDLE, [], IDLE))
    assert (run.outcome, run.diagnosis.cause, faults_of(run)) == ("completed", "none", [])


def test_logs_clear_a_rank_with_no_dump_and_name_a_failed_device(dumps, diagnose):
    folder = dumps(WAITING, None, None, WAITING)
    timeout = "[rank1]:[E1231 05:00] [Rank 1] Watchdog caught collective operation timeout: x\r\n"
    (folder / "job.log").write_bytes(b"\xff noise\n" + timeout.encode())
    assert diagnose(folder).diagnosis.culprits == [2]
    error = "[rank2]: watchdog thread terminated with exception: CUDA error: uncorrectable ECC\n"
    (folder / "slurm-7.out").write_text(error)
    found = diagnose(folder).diagnosis
    assert (found.culprits, found.cause) == ([2], "device_error") and "ECC" in found.summary


def test_json_and_odd_names_read_like_the_usual(dumps, diagnose):
    folder = dumps(WAITING, WAITING, None, IDLE)
    (folder / "trace_0").rename(folder / "trace_0 (1).pkl")
    (folder / "trace_3").rename(folder / "dump of pid 4711")
    (folder / "node").mkdir()
    as_text = dump_of(2, WAITING, pg_status={"0": {"last_completed_collective": "1"}})
    (folder / "node" / "trace_2.json").write_text(json.dumps(as_text), encoding="utf-8-sig")
    run = diagnose(folder)
    assert (run.diagnosis.culprits, run.diagnosis.confidence) == ([3], "certain")
    assert run.notes == [
        "'dump of pid 4711' does not end with its rank, and can only be that of rank 3"
    ]


def test_bad_dumps_are_named_and_the_rest_are_used(dumps, diagnose, tmp_path):
    folder, victim = dumps(WAITING, IDLE), tmp_path / "victim"
    whole = pickle.dumps(dump_of(2, WAITING), 2)
    doubled = b"\x80\x02})" + b"q\x01h\x01\x86" * 80 + b"Ns."
    bad = {
        "is empty": b"",
        "is cut short": whole[:-40],
        "names the global 'os.mkdir'": b"\x80\x02cos\nmkdir\n(V" + bytes(victim) + b"\ntR.",
        "has the format 3.0": pickle.dumps({"version": "3.0"}),
        "is damaged": pickle.dumps(dump_of(2, [call(1, input_sizes="many")])),
        "is no flight recorder dump": b"[1]",
        "nests too deep, or takes too much memory": b"[" * 100_000,
        "takes too much memory": b"\x80\x02Nr\xff\xff\xff\x7f.",
        "takes too much time": doubled,
        "too much time or memory": b"\x80\x02})" + b"\x85" * 2_000_000 + b"Ns.",
    }
    for number, content in enumerate(bad.values()):
        (folder / f"bad_{number}").write_bytes(content)
    with (folder / "huge_2").open("wb") as file:
        file.truncate(dump_format.MAX_BYTES + 1)
    run = diagnose(folder)
    for number, flaw in enumerate(bad):
        assert any(f"'bad_{number}'" in note and flaw in note for note in run.notes), run.notes
    assert "the limit is 256" in run.notes[-1] and "no usable dump of ranks 2-3" in run.notes[0]
    assert run.diagnosis.culprits == [1] and not victim.exists()


def test_no_damage_to_a_dump_ends_the_diagnosis(dumps, diagnose):
    odd = [None, -1, 2**70, "", "\ud800", "<script>", [], [[-5]], {}, 1.5, "[9, 9]", "send 0->7"]
    draw, folder = random.Random(0), dumps()
    for _ in range(12):
        for rank in range(4):
            dump = dump_of(rank, [call(1), call(2, "scheduled"), call(1, "started", is_p2p=True)])
            for _ in range(draw.randrange(3)):
                part = draw.choice([*dump["entries"], *dump["pg_config"].values()])
                part[draw.choice(list(part))] = draw.choice(odd)
            (folder / f"trace_{rank}").write_bytes(pickle.dumps(dump, 2))
        assert set(diagnose(folder).diagnosis.culprits) <= set(range(4))


def test_text_stays_text_and_nothing_needs_torch(dumps, tmp_path):
    markup = "x</script><img/src=x>"
    waiting = [call(1, "scheduled", frames=[{"filename": markup, "line": 1}], op=markup)]
    code = "import sys, pgsim.cli; sys.modules['torch'] = None; pgsim.cli.main()"
    words = ["diagnose", "--out", tmp_path / "found", dumps(waiting, waiting, waiting, [])]
    done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
    assert done.returncode == 0 and "pgsim run --plan" in done.stdout, done.stderr
    page = (tmp_path / "found" / "report.html").read_text()
    assert "<img/src" not in page and "&lt;img/src=x&gt;" in page


def test_nothing_to_read_and_a_folder_that_would_be_lost_are_refused(dumps, diagnose, tmp_path):
    with pytest.raises(pgsim.UsageError, match="holds no flight recorder dump"):
        diagnose(dumps())
    with pytest.raises(pgsim.UsageError, match="which holds the dumps"):
        pgsim.diagnose(dumps(IDLE), out=tmp_path)
    with pytest.raises(pgsim.UsageError, match="is a diagnosis of dumps"):
        pgsim.replay(diagnose(dumps(IDLE)).folder)


def test_a_batch_of_transfers_takes_the_state_of_its_last_entry(dumps, diagnose):
    batch = [
        call(1, "scheduled", op="send 0->1", is_p2p=True, p2p_seq_id=1),
        call(1, op="coalesced", is_p2p=False, p2p_seq_id=1),
    ]
    idle = [call(1), *batch]
    assert diagnose(dumps(*[idle] * 4)).outcome == "completed"
    waiting = [*idle, call(2, "scheduled")]
    assert diagnose(dumps(waiting, waiting, idle, waiting)).diagnosis.culprits == [2]
