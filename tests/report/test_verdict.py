"""What passes and what does not, for the command line and for Python alike."""

import pickle
import shlex
import sys

import pytest

import pgsim
from pgsim.record.log import MAX_EVENT_LOG_BYTES
from pgsim.report.summary import summarize

JOINS = """
import os, time, torch, torch.distributed as dist
torch.cuda.set_device(rank := int(os.environ["RANK"]))
dist.init_process_group("nccl")
x = torch.ones(4, device="cuda")
"""


def test_python_raises_what_the_command_line_fails(tmp_path):
    with pytest.raises(pgsim.RunError, match="rank 0 never joined a process group") as error:
        pgsim.run(["true"], faults=["kill rank=0"], out=tmp_path)
    assert pickle.loads(pickle.dumps(error.value)).run.exit_code == 125
    with pytest.raises(pgsim.RunError, match="the job failed, but expect is 'completed'"):
        pgsim.run(["false"], expect="completed", out=tmp_path)
    assert pgsim.run(["false"], expect="completed", out=tmp_path, check=False).exit_code == 1
    assert pgsim.run(["sh", "-c", "exit 125"], out=tmp_path).outcome == "failed"


def test_a_pipe_does_not_hide_that_every_rank_died(run_job, script):
    job = shlex.join([sys.executable, str(script(JOINS))])
    launch = f"RANK=0 WORLD_SIZE=1 MASTER_ADDR=127.0.0.1 MASTER_PORT=0 {job} | cat"
    run = run_job("sh", "-c", launch, faults="kill rank=0")
    assert (run.outcome, run.exit_code, run.command_exit_code) == ("failed", 1, 0), run.output
    assert "a pipe may hide its status" in summarize(run)


def test_a_refused_call_is_an_error_unless_it_is_allowed(run_job, script):
    job = script("""
        import ctypes, torch
        for name in ("cuLaunchKernel", "cuGraphLaunch"):
            getattr(ctypes.CDLL("libcuda.so.1"), name)(*[None] * 11)
        raise SystemExit(1)
    """)
    run = run_job(sys.executable, job, expect="failed", allow_unsimulated="cuGraphLaunch")
    assert (run.exit_code, len(run.unsimulated)) == (125, 2)
    (error,) = run.errors
    assert error.endswith("--allow-unsimulated cuLaunchKernel")


def test_a_fault_counts_only_where_it_has_acted(run_job, script):
    job = script(f"""{JOINS}
def save(): pass
def collate(batch): return batch
def attempt(call):
    try:
        call()
    except (RuntimeError, ValueError):
        pass
if rank == 0:
    save()
    attempt(lambda: dist.reduce(x, 0))
    attempt(lambda: dist.all_gather_into_tensor(x[:1], x))
    list(torch.utils.data.DataLoader([1], collate_fn=collate, num_workers=1))
attempt(lambda: dist.broadcast(x, 0))
if rank == 0:
    dist.broadcast(x, 0)
dist.destroy_process_group()
""")
    errors = {
        "stall rank=all call=save for=1s": "missed rank 1: rank 1 never called save",
        "hang rank=0 op=reduce": "never fired: it matched on rank 0, but the call was refused",
        "slow rank=0 op=all_gather_into_tensor": "never fired: it matched on rank 0, but",
        "dump_stall rank=1": "never fired: it was in place on rank 1, which wrote no dump",
        "kill rank=0 call=__main__:collate": "collate ran only in a process that is no rank",
    }
    acting = ["raise rank=0 op=reduce", "slow rank=0 op=broadcast", "raise rank=0 op=broadcast"]
    run = run_job(job, world_size=2, faults=[*errors, *acting])
    assert (run.outcome, run.exit_code) == ("completed", 125), run.output
    for (spec, reason), error in zip(errors.items(), run.errors, strict=True):
        assert spec in error and reason in error
    # The exception took the first broadcast from `slow`, which then had the second.
    assert [fault.fired for fault in run.faults] == [1, 0, 0, 0, 0, 1, 1, 1]
    assert "fired on rank 0 (__main__:save)" in summarize(run)


def test_an_assertion_is_on_record_though_its_clean_up_never_returns(run_job, script):
    job = script(f"""{JOINS}
try:
    assert rank == 0, "wrong loss"
    time.sleep(3600)
finally:
    dist.barrier()
""")
    run = run_job(job, world_size=2, deadline="1m")
    assert (run.outcome, run.diagnosis.culprits) == ("hung", [1])
    assert run.ranks[1].exception.assertion == "AssertionError: wrong loss"


def test_a_full_event_log_is_an_error(run_job):
    fill = f'truncate -s {MAX_EVENT_LOG_BYTES} "$PGSIM_JOB/events.jsonl"; /bin/true'
    run = run_job("sh", "-c", fill)
    assert run.exit_code == 125 and "the event log filled its 64 MiB" in run.errors[0]


def test_the_hosts_lack_of_memory_is_not_blamed_on_the_device(run_job, script):
    job = script("""
        import psutil, resource, torch
        size = psutil.virtual_memory().total // 2
        untouched = [torch.empty(size, dtype=torch.uint8, device=index) for index in range(3)]
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**28,) * 2)
        torch.empty(2**30, dtype=torch.uint8, device="cuda")
    """)
    run = run_job(sys.executable, job, device_memory="1024GiB", expect="failed")
    assert run.exit_code == 125 and "this machine had no memory for 1.0 GiB" in run.errors[0]
    assert "and this machine has" in run.notes[0]


def test_a_rank_that_gloo_holds_meets_the_groups_timeout(run_job, script):
    job = script("""
        import datetime, torch, torch.distributed as dist
        dist.init_process_group("gloo", timeout=datetime.timedelta(minutes=5))
        dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()
    """)
    run = run_job(job, world_size=1, device="cpu", faults="hang rank=0")
    assert run.outcome == "failed" and "Timed out waiting 300000ms" in run.output


def test_values_come_back_from_a_stored_run_and_from_its_replay(tmp_path):
    run = pgsim.spawn(lambda rank: {"rank": rank}, world_size=1)
    assert run.folder.is_relative_to(tmp_path.parent)
    again = pgsim.replay(run.folder, out=tmp_path)
    assert [one.ranks[0].value for one in (run, pgsim.load(run.folder), again)] == [{"rank": 0}] * 3


def test_a_failure_with_no_ranks_is_not_called_unknown(run_job):
    run = run_job("false")
    assert (run.exit_code, run.diagnosis.cause) == (1, "no_ranks")
    assert "no process took a rank" in summarize(run) and "diagnosis:" not in summarize(run)
