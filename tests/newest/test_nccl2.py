"""Faults in ProcessGroupNCCL2, which "nccl" means on the newest torch."""

import sys

import pytest
from conftest import QUICK, signals, weights

import pgsim
from pgsim.report.summary import summarize


def test_faults_that_heal_change_no_weight(train, clean_weights):
    run = train("hang rank=1 step=2 for=500s", "slow rank=0 step=3", "stall rank=0 step=4 for=9m")
    assert (run.exit_code, weights(run)) == (0, clean_weights), run.output
    assert run.backends == ["ProcessGroupNCCL2"] and run.versions["torch"].startswith("2.16")


@pytest.mark.parametrize(
    ("fault", "cause"), [("hang", "silent_device"), ("stall", "absent"), ("skip", "divergence")]
)
def test_its_watchdog_times_out_dumps_and_aborts(train, fault, cause):
    run = train(f"{fault} rank=1 step=3")
    assert "Operation timed out after 60" in run.output and signals(run)[0] == "SIGABRT"
    assert (run.folder / "dumps" / "rank_0").stat().st_size > 0
    assert (run.diagnosis.cause, run.diagnosis.culprits) == (cause, [1])


@pytest.mark.parametrize(
    ("fault", "text"),
    [
        ("comm_error step=3", "remote process exited"),
        ("init_error code=system", "unhandled system error"),
        ("device_error step=3", "uncorrectable ECC error"),
        ("oom step=3", "CUDA out of memory"),
    ],
)
def test_an_error_ends_its_rank_and_a_restart_recovers(train, clean_weights, fault, text):
    args = ["--checkpoint", "{PGSIM_SCRATCH}/state"]
    run = train(f"{fault} rank=1", args=args, restarts=1)
    assert text in run.ranks[1].output and run.diagnosis.culprits == [1], run.output
    assert (run.exit_code, weights(run)) == (0, clean_weights)


def test_nothing_watches_its_watchdog_so_the_job_hangs_as_it_ends(train, clean_weights):
    run = train("watchdog_stall rank=1 step=2", env={"TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC": "5"})
    assert (run.outcome, weights(run)) == ("hung", clean_weights), run.output
    assert "in destroy_process_group" in run.stuck[1].stack
    assert "no Python frame" not in summarize(run)
    assert (run.diagnosis.cause, run.diagnosis.culprits) == ("stuck_watchdog", [1])


def test_a_stalled_watchdog_misses_the_timeout(train):
    run = train("watchdog_stall rank=1 step=2", "hang rank=0 step=3")
    assert signals(run) == {0: "SIGABRT", 1: "SIGTERM"}, run.output
    assert "Operation timed out" not in run.ranks[1].output


def test_a_stuck_dump_does_not_keep_a_rank_alive(train):
    run = train("dump_stall rank=all", "hang rank=1 step=2")
    assert "trace dump did not finish" in run.output
    assert "SIGABRT" in signals(run).values() and not list(run.folder.glob("dumps/rank_*"))


def test_its_dumps_lead_to_the_rank_that_stalled(train, tmp_path):
    run = train("stall rank=1 step=3", args=["--timeout", "20"])
    assert "/pgsim/launcher/" not in summarize(run), "the stack shows only the job's own frames"
    assert pgsim.diagnose(run.folder / "dumps", out=tmp_path / "found").diagnosis.culprits == [1]


def test_an_expected_kill_passes(train):
    run = train("kill rank=1 step=2", expect="failed")
    assert (run.exit_code, signals(run)[1], run.diagnosis.culprits) == (0, "SIGKILL", [1])


def test_a_fault_that_never_fires_fails_the_run(train):
    run = train("hang rank=1 step=99", expect="completed")
    assert (run.outcome, run.exit_code, run.faults[0].fired) == ("completed", 125, 0)


def test_the_hands_on_group_fails_on_request_and_says_what_it_lacks(python):
    source = """
        import datetime, time, pgsim, pytest, torch
        second = datetime.timedelta(seconds=1)
        for failure, text in (("error", "NCCL operation failed"), ("timeout", "timed out")):
            group = pgsim.SimulatedProcessGroup("nccl", blocking_wait=True, timeout=second)
            x = torch.ones(2, device="cuda")
            group.allreduce([x]).wait()
            getattr(group, f"simulate_{failure}")()
            with pytest.raises(RuntimeError, match=text):
                group.allreduce([x]).wait()

        group = pgsim.SimulatedProcessGroup("nccl", timeout=second)
        with pytest.raises(pgsim.PgsimError, match="makes no desync report"):
            group.enable_desync_debug()
        group.allreduce([x]).wait()
        group.simulate_timeout()
        group.allreduce([x])
        while group.termination is None:
            time.sleep(0.1)
        print(group.termination)
    """
    # A dump that torch has given up on would still be running as Python exits.
    result = python(source, TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC="30000")
    assert result.returncode == 0 and "time" in result.stdout, result.stderr


@pytest.mark.parametrize(
    ("fault", "text"),
    [("comm_error", "a communicator of rank 1 failed"), ("hang", "Operation timed out")],
)
def test_faults_act_on_hardware(cli, train_script, fault, text):
    result = cli(
        *("run", "--", sys.executable, "-m", "pgsim", "run", "--hardware", "-n", 2),
        *("--fault", f"{fault} rank=1 step=3", train_script, "--timeout", 5),
        env=QUICK,
    )
    assert text in result.stderr and "cannot act" not in result.stderr, result.stderr


def test_a_wait_counts_though_the_watchdog_saw_the_work_end_first(run_job, script):
    job = script("""
        import time, torch, torch.distributed as dist
        dist.init_process_group("nccl")
        for ask in ("wait", "is_completed", "get_future"):
            work = dist.all_reduce(x := torch.ones(2, device="cuda"), async_op=True)
            time.sleep(5)
            getattr(work, ask)()
            x.mul_(2) if ask == "get_future" else x.add_(1)
    """)
    run = run_job(job, world_size=1)
    assert [race.second.op for race in run.races] == ["mul_"], run.output


def test_destroy_waits_for_a_rank_of_its_host_that_aborted(run_job, script):
    job = script("""
        import os, time, torch, torch.distributed as dist
        torch.cuda.set_device(rank := int(os.environ["RANK"]))
        dist.init_process_group("nccl")
        dist.barrier(group := dist.new_group())
        if rank == 1:
            time.sleep(5)
            dist.distributed_c10d._abort_process_group(group)
            time.sleep(10**6)
        dist.destroy_process_group(group)
    """)
    run = run_job(job, world_size=2)
    assert run.outcome == "hung" and "in destroy_process_group" in run.stuck[0].stack, run.output


def test_a_fault_fires_in_its_lazy_variant(run_job, script):
    job = script("""
        import os, torch, torch.distributed as dist
        torch.cuda.set_device(rank := int(os.environ["RANK"]))
        dist.init_process_group("nccl-lazy")
        x = torch.ones(1, device="cuda")
        (dist.recv if rank else dist.send)(x, 1 - rank)
        for _ in range(3):
            dist.all_reduce(x)
            print(x.item())
    """)
    run = run_job(job, world_size=2, faults=["hang rank=1 op=all_reduce nth=3"])
    assert "4.0" in run.output and "Operation timed out" in run.output, run.output
    assert (run.diagnosis.cause, run.diagnosis.culprits) == ("silent_device", [1])
