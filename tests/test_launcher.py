"""`-n` stands in for torchrun."""

import gzip
import json
import threading

import pytest

import pgsim

REPORT_SELF = """
import atexit, json, os, sys, torch, numpy, neighbour
facts = {
    "env": dict(os.environ), "argv": sys.argv[1:], "name": __name__, "file": __file__,
    "threads": torch.get_num_threads(), "draws": [torch.rand(1).item(), numpy.random.rand()],
}
atexit.register(os.write, 1, b"facts " + json.dumps(facts).encode() + b"\\0")
"""


def facts_by_rank(run):
    facts = [json.loads(part.partition("\0")[0]) for part in run.output.split("facts ")[1:]]
    return sorted(facts, key=lambda rank: rank["env"]["RANK"])


def test_ranks_get_what_torchrun_gives_them(run_job, script):
    script("", "neighbour.py")
    job = script(
        REPORT_SELF.replace("dict(os.environ)", "{k: v[:40] for k, v in os.environ.items()}")
    )
    ours = facts_by_rank(run_job(job, "-n", "--out", world_size=2))
    theirs = facts_by_rank(run_job("torchrun", "--standalone", "--nproc-per-node=2", job, "x"))
    assert len(ours) == len(theirs) == 2
    for mine, reference in zip(ours, theirs, strict=True):
        vary = (
            "PGSIM_",
            "MASTER_",
            "TORCHELASTIC_RUN_ID",
            "TORCHELASTIC_ERROR_FILE",
            "TORCHELASTIC_SIG",
        )
        expected = {k: v for k, v in reference["env"].items() if not k.startswith(vary)}
        assert {name: mine["env"].get(name) for name in expected} == expected
        assert mine["argv"] == ["-n", "--out"]
        for key in ("name", "file", "threads"):
            assert mine[key] == reference[key]
    assert not set(ours[0]["draws"]) & set(ours[1]["draws"]), "the ranks share a seed"


def test_the_first_failure_ends_the_others(run_job, script):
    job = script("""
        import os, time
        if os.environ["RANK"] == "1":
            raise ValueError("bad batch")
        time.sleep(300)
    """)
    run = run_job(job, world_size=3)
    assert run.exit_code == 1
    assert [rank.signal or rank.exit_code for rank in run.ranks] == ["SIGTERM", 1, "SIGTERM"]
    assert "ValueError: bad batch" in run.output and "launcher.py" not in run.output


def test_there_is_a_device_for_each_of_many_ranks(run_job, script):
    job = script("""
        import os, torch, torch.distributed as dist
        dist.init_process_group("nccl", device_id=int(os.environ["LOCAL_RANK"]))
        x = torch.ones(50_000, device=f"cuda:{dist.get_rank()}")
        dist.all_reduce(x)
        os._exit(x.unique().tolist() != [12])
    """)
    run = run_job(job, world_size=12)
    assert [rank.exit_code for rank in run.ranks] == [0] * 12, run.output


def test_a_quick_exit_still_finishes_the_scripts_work(run_job, script, tmp_path):
    job = script("""
        import atexit, ctypes, gzip, sys, threading
        class Noisy:
            def __del__(self): print("destructor")
        noisy = Noisy()
        plain, packed = open("plain", "w"), gzip.open("packed", "wt")
        plain.write("text")
        packed.write("text")
        atexit.register(print, "handler")
        threading.Timer(0.2, print, ["thread"]).start()
        ctypes.CDLL(None).printf(b"libc")
        sys.exit(3)
    """)
    run = run_job(job, world_size=1, cwd=tmp_path)
    assert run.ranks[0].exit_code == 3
    assert sorted(run.output.replace("libc", "libc ").split()) == [
        "destructor",
        "handler",
        "libc",
        "thread",
    ]
    assert (
        (tmp_path / "plain").read_text()
        == gzip.decompress((tmp_path / "packed").read_bytes()).decode()
        == "text"
    )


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
