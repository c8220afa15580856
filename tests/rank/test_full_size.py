"""--full-size, and the guard that points to it."""

import re
import sys

import pytest
from conftest import JOBS

from pgsim import UsageError
from pgsim.job import host_memory


@pytest.mark.every_device
@pytest.mark.slow_on_npu
def test_large_floats_take_device_memory_and_none_of_the_hosts(run_job):
    run = run_job(JOBS / "full_size.py", world_size=2, full_size=True, device_memory="40GiB")
    assert (run.exit_code, run.diagnosis.cause) == (0, "none"), run.output
    assert dict(re.findall(r"\[0\] (\w+): (.*)", run.output)) == {
        "reused": "(True, True)",
        "bounded": "True",
        "finite": "True",
        "small": "-0.001",
        "integers": str(2 * (2**18 - 1)),
        "shapes": "checked",
        "saved": "(512, True)",
        "loaded": "True",
        "host": "True",
    }
    assert all(20 << 30 <= rank.peak_device_bytes < 23 << 30 for rank in run.ranks)
    notes = "\n".join(run.notes)
    assert "on ranks 0-1; it fits in 40.0 GiB" in notes and "held no values" in notes
    assert re.findall(r"(\S+) took an? (\w+) from dropped", notes) == [("aten::topk", "index")]


def test_attention_takes_the_fused_kernels_memory_and_races_are_still_found(run_job, script):
    job = script("""
        import torch
        query = torch.randn(1, 32, 8192, 128, device="cuda", dtype=torch.bfloat16).requires_grad_()
        attend = torch.nn.functional.scaled_dot_product_attention
        attend(query, query, query, is_causal=True).sum().backward()
        print("MiB:", torch.cuda.max_memory_allocated() >> 20)
        with torch.cuda.stream(torch.cuda.Stream()):
            query.grad.mul_(2)
        torch.empty(1 << 32, device="cuda")
    """)
    run = run_job(job, world_size=1, full_size=True)
    assert int(re.search(r"MiB: (\d+)", run.output)[1]) < 8 * 64, run.output
    assert [race.second.op for race in run.races] == ["mul_"]
    assert any("it does not fit in 8.0 GiB: rank 0 ran out" in note for note in run.notes)


def test_a_word_outside_the_vocabulary_still_fails_the_device(run_job, script):
    job = script("""
        import torch
        table = torch.nn.Embedding(1000, 1000, device="cuda")
        words = torch.tensor([999, 0], device="cuda")
        targets = torch.tensor([999, -100] * 200, device="cuda")
        torch.nn.functional.cross_entropy(table(words.repeat(200)), targets).item()
        print("in range")
        table(words + 1).sum().item()
    """)
    run = run_job(job, world_size=1, full_size=True)
    assert "in range" in run.output and run.diagnosis.cause == "device_error", run.output


def test_a_fault_with_no_values_to_corrupt_is_refused(train):
    with pytest.raises(UsageError, match="may have no values to corrupt"):
        train("corrupt rank=0 in=gradient", full_size=True)


def test_a_job_that_outgrows_the_host_is_stopped_with_a_pointer(run_job, monkeypatch):
    monkeypatch.setattr(host_memory, "host_memory", lambda: host_memory.Memory(400 << 20, 0))
    hog = "import time; held = b'x' * (200 << 20); time.sleep(60)"
    run = run_job(sys.executable, "-c", hog, clock="real")
    assert run.exit_code == 125 and "pass --full-size" in run.errors[0] and run.real_seconds < 50
    assert run_job("sleep", "1", clock="real").exit_code == 0


def test_no_rank_is_blamed_for_a_job_that_outgrows_the_host(run_job, script, tmp_path, monkeypatch):
    mark, total = tmp_path / "full", 100 << 20

    def memory():
        return host_memory.Memory(total, 0 if mark.exists() else total)

    monkeypatch.setattr(host_memory, "host_memory", memory)
    job = script("""
        import pathlib, sys, time, torch, torch.distributed as dist
        dist.init_process_group("nccl")
        torch.cuda.set_device(dist.get_rank())
        dist.all_reduce(x := torch.ones(1, device="cuda"))
        if dist.get_rank() == 1:
            time.sleep(1.5)
            pathlib.Path(sys.argv[1]).touch()
            time.sleep(60)
        dist.all_reduce(x)
        x.item()
    """)
    run = run_job(job, mark, world_size=2, clock="real")
    assert (run.exit_code, run.diagnosis.culprits) == (125, []), run.diagnosis
    assert "memory was running out" in run.diagnosis.summary
