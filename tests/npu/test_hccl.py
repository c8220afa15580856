"""HCCL's own failures and clocks, and torch_npu's records. tests/test_incidents.py has more."""

import re
import sys

import pytest
from conftest import weights

START = """
import os, torch, torch.distributed as dist, torch_npu
rank = int(os.environ["RANK"])
torch.npu.set_device(rank)
dist.init_process_group("hccl")
x = torch.ones(10).npu()
"""
QUEUE_MODES = pytest.mark.parametrize(
    "queue", ["0", "1", pytest.param("2", marks=pytest.mark.slow)]
)


@QUEUE_MODES
def test_the_device_times_out_before_the_watchdog(train, queue):
    run = train("hang rank=1 step=3", env={"TASK_QUEUE_ENABLE": queue})
    assert 1836 <= run.simulated_seconds < 1950
    assert run.exit_code == 1 and "[1] step 2" in run.output and "step 3" not in run.output
    assert re.search(r"error code is 507048[\s\S]*EI0002", run.output), run.output
    assert "Watchdog caught" not in run.output


def test_a_shorter_group_timeout_lets_the_watchdog_win(train):
    run = train("hang rank=1 step=3", args=["--timeout", "5"])
    (firing,) = run.faults[0].firings
    assert f"operation timeout: WorkHCCL(SeqNum={firing.seq}, OpType=ALLREDUCE" in run.output
    assert "EI0002" not in run.output


@QUEUE_MODES
def test_a_hang_that_heals_changes_no_weight(train, clean_weights, queue):
    run = train("hang rank=1 step=3 for=500ms", env={"TASK_QUEUE_ENABLE": queue})
    assert (run.exit_code, weights(run)) == (0, clean_weights), run.output


def test_arguments_that_differ_at_link_set_up(run_job, script):
    run = run_job(script(START + "dist.all_reduce(x[: 4 + rank].clone())\nx.cpu()"), world_size=2)
    assert re.search(r"EI0005.*\[count\].*local \[[45]\], remote \[[45]\]", run.output), run.output
    assert run.exit_code == 1


def test_nslb_records_the_first_collectives_and_then_the_end(run_job, script, tmp_path):
    records = tmp_path / "nslb"
    records.mkdir()
    job = script(START + "for _ in range(11):\n    dist.all_reduce(x)")
    run = run_job(job, world_size=2, env={"NSLB_CP": str(records), "NSLB_MAX_RECORD_NUM": "10"})
    assert run.exit_code == 0, run.output
    contents = {path.name: path.read_text() for path in records.iterdir()}
    assert contents == {
        **{f"127.0.0.1_group_name_0_{rank}.log": f"allreduce 40 {rank}\n" * 10 for rank in (0, 1)},
        **{f"end_127.0.0.1_{rank.pid}.log": "" for rank in run.ranks},
    }


def test_a_kernel_follows_a_collective_on_a_device_that_is_not_current(run_job, script):
    source = """
for _ in range(200):
    y = torch.ones(4, device=f"npu:{rank + 2}")
    dist.all_reduce(y)
    assert (y + 1).tolist() == [3] * 4
"""
    run = run_job(script(START + source), world_size=2, env={"TASK_QUEUE_ENABLE": "1"}, devices=4)
    assert run.exit_code == 0, run.output


def test_an_event_outlives_a_wait_that_another_device_has_queued(run_job, script):
    source = """
        import torch, torch_npu
        tensors = [torch.ones(1, device=f"npu:{index}") for index in (0, 1)]
        first, second = (torch.npu.current_stream(tensor.device) for tensor in tensors)
        for _ in range(20):
            events = [torch.Event("npu") for _ in range(200)]
            for event in events:
                event.record(first)
            first.synchronize()
            while events:
                events.pop().wait(second)
            second.synchronize()
    """
    # glibc then overwrites what is freed.
    env = {
        "TASK_QUEUE_ENABLE": "1",
        "GLIBC_TUNABLES": "glibc.malloc.perturb=1:glibc.malloc.tcache_count=0",
    }
    run = run_job(sys.executable, script(source), env=env, devices=2)
    assert run.exit_code == 0, run.output
