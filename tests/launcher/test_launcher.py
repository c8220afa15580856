"""`-n` stands in for torchrun."""

import gzip
import json
import operator
import os
import shelve
import signal
import threading
import zipfile
from pathlib import Path

import pytest
from conftest import TORCHRUN

import pgsim
from pgsim.job.module_check import find_missing_module

REPORT_SELF = """
import atexit, json, multiprocessing, os, sys, torch, numpy, neighbour
parameters = [torch.nn.Parameter(torch.ones(1)) for _ in range(200)]
places = {id(parameter): place for place, parameter in enumerate(parameters)}
facts = {
    "env": {name: value[:40] for name, value in os.environ.items()},
    "argv": sys.argv, "name": __name__, "file": __file__, "path": sys.path[0],
    "spec": __spec__ and __spec__.name, "globals": sorted(globals()), "parent": os.getppid(),
    "threads": torch.get_num_threads(), "draws": [torch.rand(1).item(), numpy.random.rand()],
    "hash": hash("name"), "key": multiprocessing.current_process().authkey.hex(),
    "order": [places[id(parameter)] for parameter in set(parameters)],
}
name = "facts-{RANK}-{TORCHELASTIC_RESTART_COUNT}".format(**os.environ)
atexit.register(lambda: json.dump(facts, open(name, "w")))
"""


@pytest.fixture
def facts_of(run_job, script, tmp_path):
    """What each process of a job says of itself, by rank and then by attempt."""
    script("", "neighbour.py")

    def run(*command, **options):
        result = run_job(*command, cwd=tmp_path, **options)
        assert result.exit_code == 0, result.output
        paths = sorted(tmp_path.glob("facts-*"))
        facts = [json.loads(path.read_text()) for path in paths]
        for path in paths:
            path.unlink()
        return facts

    return run


@pytest.mark.parametrize(
    "words", [["script.py"], pytest.param(["-m", "package.train"], marks=pytest.mark.slow)]
)
def test_ranks_get_what_torchrun_gives_them(facts_of, script, tmp_path, words):
    (tmp_path / "package").mkdir()
    for name in ("script.py", "package/train.py"):
        script(REPORT_SELF, name)
    env = {"PYTHONHASHSEED": "5"}
    ours = facts_of(*words, "x", "--out", world_size=2, env=env)
    theirs = facts_of(*TORCHRUN[:-1], *words, "x", "--out", env=env)
    assert len(ours) == len(theirs) == 2
    vary = ("PGSIM_", "MASTER_", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_ERROR_FILE")
    for mine, reference in zip(ours, theirs, strict=True):
        expected = {k: v for k, v in reference["env"].items() if not k.startswith(vary)}
        assert {name: mine["env"].get(name) for name in expected} == expected
        for key in ("argv", "name", "file", "path", "spec", "globals", "threads", "hash"):
            assert mine[key] == reference[key]


def test_the_ranks_and_attempts_of_a_module_agree_on_nothing_by_accident(
    facts_of, script, tmp_path
):
    (tmp_path / "package").mkdir()
    fail_once = """
import signal, torch.distributed as dist
signal.signal(signal.SIGTERM, signal.SIG_IGN)
dist.init_process_group("gloo")
dist.barrier()
dist.destroy_process_group()
sys.exit(os.environ["TORCHELASTIC_RESTART_COUNT"] == "0")
"""
    path = script(REPORT_SELF + fail_once, "package/__main__.py")
    env = {"PYTHONHASHSEED": "random"}
    facts = facts_of("-m", "package", "x", world_size=3, restarts=1, env=env)
    assert (facts[0]["argv"], facts[0]["spec"]) == ([str(path), "x"], "package.__main__")
    for key in ("key", "order"):
        assert len({str(process[key]) for process in facts}) == 6, key
    assert len({draw for process in facts for draw in process["draws"]}) == 12
    first, second = ([process["hash"] for process in facts[attempt::2]] for attempt in (0, 1))
    assert first[0] != first[1] != first[2] and all(map(operator.ne, first, second))
    assert len({process["parent"] for process in facts}) == 1


@pytest.mark.parametrize(
    ("name", "missing"),
    [
        *[(name, None) for name in ("pack.train", "loose.inner.train", "grows.any", "json.tool")],
        ("absent.train", "absent"),
        ("pack.trian", "pack.trian"),
        ("pack.train.py", "pack.train.py"),
        ("loose.inner", "loose.inner.__main__"),
    ],
)
def test_a_missing_module_is_found_out_without_running_its_package(tmp_path, name, missing):
    for path in ("pack/__init__.py", "pack/train.py", "loose/inner/train.py", "grows/__init__.py"):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text("open('ran', 'w')" + ("; __path__" if "grows" in path else ""))
    assert find_missing_module(name, tmp_path, os.environ) == missing
    assert not (tmp_path / "ran").exists()


def test_the_first_failure_ends_the_other_ranks_process_groups(run_job, script, tmp_path):
    job = script("""
        import os, signal, subprocess, time, torch.distributed as dist
        from torch.distributed.elastic.multiprocessing.errors import record
        dist.init_process_group("gloo")
        rank, child = dist.get_rank(), subprocess.Popen(["sleep", "300"])
        if rank == 0:
            signal.signal(signal.SIGTERM, lambda *_: None)
        children = [None] * 4
        dist.all_gather_object(children, child.pid)
        if rank == 3:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        dist.barrier()

        @record
        def fail():
            raise ValueError("bad batch in " + os.environ["TORCHELASTIC_ERROR_FILE"])

        if rank == 1:
            fail()
        if rank == 0:
            ended = child.wait()
            time.sleep(1)
            print(f"ended with {ended}, orphan lives {os.path.exists(f'/proc/{children[1]}')}")
        else:
            time.sleep(300)
    """)
    run = run_job(job, world_size=4)
    assert run.exit_code == 1
    ends = [(rank.signal or rank.exit_code, rank.signal_sender) for rank in run.ranks]
    assert ends == [(0, None), (1, None), ("SIGTERM", "launcher"), ("SIGKILL", "launcher")]
    assert "ended with -15, orphan lives True" in run.output
    error_file = Path(run.ranks[1].exception.message.removeprefix("bad batch in "))
    assert "ValueError: bad batch" in json.loads(error_file.read_text())["message"]["message"]
    assert "Traceback" in run.output and "pgsim/launcher" not in run.output


def test_sigquit_is_passed_on(run_job, script):
    job = script("""
        import os, signal, sys, time
        signal.signal(signal.SIGQUIT, lambda *_: sys.exit(7))
        os.kill(os.getppid(), signal.SIGQUIT)
        time.sleep(300)
    """)
    run = run_job(job, world_size=1)
    assert (run.exit_code, run.ranks[0].exit_code) == (128 + signal.SIGQUIT, 7)


@pytest.mark.slow
def test_there_is_a_device_for_each_of_many_ranks(run_job, script):
    job = script("""
        import os, torch, torch.distributed as dist
        dist.init_process_group("nccl", device_id=int(os.environ["LOCAL_RANK"]))
        x = torch.ones(50_000, device=f"cuda:{dist.get_rank()}")
        dist.all_reduce(x)
        assert x.unique().tolist() == [12]
        dist.destroy_process_group()
    """)
    run = run_job(job, world_size=12)
    assert [rank.exit_code for rank in run.ranks] == [0] * 12, run.output


def test_an_exit_finishes_what_pythons_own_would(run_job, script, tmp_path):
    """Rank 0 has objects with finalisers. Rank 1 has none, and so takes the quick way."""
    script(
        """
        import gzip, shelve, zipfile, torch
        archive, shelf = zipfile.ZipFile("archive", "w"), shelve.open("shelf")
        archive.writestr("name", "text")
        shelf["name"] = "text"
        packed, torch.held = gzip.open("packed", "wt"), open("plain", "w")
        packed.write("text"), torch.held.write("text")
        """,
        "writers.py",
    )
    job = script("""
        import atexit, ctypes, os, sqlite3, sys, threading, torch
        rank = os.environ["RANK"]
        if rank == "0":
            import writers
        def say(word):
            os.write(1, f"{word}{rank} ".encode())
        # Its log goes when it is closed. torch holds a function, and so the script's globals.
        database, torch.hook = sqlite3.connect(f"database{rank}"), say
        database.executescript("pragma journal_mode=wal; create table t(x)")
        atexit.register(say, "handler")
        threading.Timer(0.2, say, ["thread"]).start()
        libc = ctypes.CDLL(None)
        libc.strdup.restype = ctypes.c_void_p
        libc.__cxa_atexit(libc.printf, ctypes.c_void_p(libc.strdup(f"c{rank} ".encode())), None)
    """)
    run = run_job(job, world_size=2, cwd=tmp_path)
    assert run.exit_code == 0
    assert sorted(run.output.split()) == ["c0", "c1", "handler0", "handler1", "thread0", "thread1"]
    assert sorted(path.name for path in tmp_path.glob("database*")) == ["database0", "database1"]
    assert (tmp_path / "plain").read_bytes() == b"text"
    assert gzip.decompress((tmp_path / "packed").read_bytes()) == b"text"
    with zipfile.ZipFile(tmp_path / "archive") as archive:
        assert archive.read("name") == b"text"
    with shelve.open(str(tmp_path / "shelf")) as shelf:
        assert shelf["name"] == "text"


def test_spawn_runs_a_closure_and_returns_its_values(tmp_path):
    factor = 10

    def body(rank, extra):
        import torch

        torch.cuda.set_device(rank)
        torch.distributed.init_process_group("nccl")
        torch.distributed.all_reduce(x := torch.tensor([rank + 1], device="cuda"))
        torch.distributed.destroy_process_group()
        return x.item() * factor + rank + extra

    run = pgsim.spawn(body, world_size=2, args=[100], out=tmp_path)
    assert [rank.value for rank in run.ranks] == [130, 131], run.output
    with pytest.raises(pgsim.UsageError, match="cannot be sent"):
        pgsim.spawn(body, world_size=2, args=[threading.Lock()])


@pytest.mark.parametrize("groups", [100, pytest.param(1000, marks=pytest.mark.slow)])
def test_groups_made_and_destroyed_leave_no_thread_file_or_memory(tmp_path, groups):
    def body(rank):
        import psutil
        import torch
        import torch.distributed as dist

        torch.cuda.set_device(rank)
        dist.init_process_group("nccl")
        me, x, samples = psutil.Process(), torch.ones(1 << 16, device="cuda"), []
        for count in (50, groups):
            for _ in range(count):
                dist.all_reduce(x, group=(group := dist.new_group()))
                dist.destroy_process_group(group)
            samples.append((me.num_threads(), me.num_fds(), me.memory_info().rss >> 20))
        dist.destroy_process_group()
        return [after - before for before, after in zip(*samples, strict=True)]

    for rank in pgsim.spawn(body, world_size=2, out=tmp_path).ranks:
        threads, files, megabytes = rank.value
        assert threads <= 2 and files <= 2 and megabytes <= 10


def test_a_restart_waits_for_the_delay(run_job, script):
    run = run_job(script("raise SystemExit(1)"), world_size=1, restarts=1, restart_delay="5m")
    first, second = run.ranks
    assert 300 <= second.started_seconds - first.ended_seconds < 360
