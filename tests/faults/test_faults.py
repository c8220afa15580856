"""Planned faults in whole jobs. What follows each is torch's own doing."""

import pickle
import re
import sys

import pytest
from conftest import FRESH_STORE, JOBS, ROOT, TORCHRUN, signals, weights

from pgsim.faults.keys import OPS

TRAIN = ROOT / "examples" / "train.py"
TIMEOUT = r"Watchdog caught collective operation timeout: WorkNCCL\(SeqNum=(\d+), OpType=ALLREDUCE"


def test_a_hang_is_ended_by_the_watchdog_which_dumps(train):
    run = train("hang rank=1 step=3", args=["--timeout", "5"])
    assert (run.outcome, run.exit_code) == ("failed", 1)
    assert "[1] step 2" in run.output and "SIGABRT" in signals(run).values()
    (firing,) = run.faults[0].firings
    assert (firing.rank, firing.step, firing.op) == (1, 3, "all_reduce")
    assert set(re.findall(TIMEOUT, run.output)) == {str(firing.seq)}
    dump = max((path.read_bytes() for path in (run.folder / "dumps").iterdir()), key=len)
    assert firing.seq in [entry["collective_seq_id"] for entry in pickle.loads(dump)["entries"]]


@pytest.mark.parametrize("debug", ["OFF", "DETAIL"])  # DETAIL puts a wrapper round the backend.
def test_faults_that_heal_change_no_weight(train, clean_weights, debug):
    faults = ["hang rank=all seq=8 for=1s", "watchdog_stall rank=0 step=4 for=1s"]
    run = train(*faults, env={"TORCH_DISTRIBUTED_DEBUG": debug})
    assert (run.exit_code, [fault.fired for fault in run.faults]) == (0, [2, 1]), run.output
    assert weights(run) == clean_weights


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("remote", "ncclRemoteError"),
        ("system", "ncclSystemError"),
        ("internal", "ncclInternalError"),
    ],
)
def test_the_watchdog_finds_a_comm_error_on_that_rank_alone(train, code, name):
    run = train(f"comm_error rank=1 step=3 code={code}")
    assert signals(run) == {0: "SIGTERM", 1: "SIGABRT"}, run.output
    assert re.search(rf"\[rank1\].*\n{name}", run.output)


def test_a_stalled_watchdog_and_a_stuck_dump_end_in_terminate_process(train):
    run = train(
        "dump_stall rank=1",
        "watchdog_stall rank=1 step=2",
        env={"TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC": "3"},
    )
    assert signals(run)[1] == "SIGABRT", run.output
    assert re.search(r"Rank 1\].*watchdog got stuck for 3 seconds", run.output)
    assert "[1] step 1" in run.output and "[1] step 2" not in run.output
    assert not (run.folder / "dumps" / "rank_1").exists()


def test_a_watchdog_stall_with_no_watchdog_is_not_a_pass(train):
    run = train("watchdog_stall rank=0", env={"TORCH_NCCL_BLOCKING_WAIT": "1"})
    assert (run.outcome, run.exit_code) == ("completed", 125)
    assert "TORCH_NCCL_BLOCKING_WAIT" in run.errors[0]


def test_a_kill_fires_once_across_torchruns_restarts(run_job, clean_weights, tmp_path):
    run = run_job(
        *TORCHRUN,
        *(TRAIN, "--checkpoint", tmp_path / "state"),
        faults=["kill rank=1 step=3"],
        env=FRESH_STORE,
    )
    assert (run.outcome, run.attempts, run.faults[0].fired) == ("completed", 2, 1), run.output
    ends = [(rank.attempt, rank.rank, rank.signal, rank.exit_code) for rank in run.ranks]
    assert ends[1:] == [(1, 1, "SIGKILL", None), (2, 0, None, 0), (2, 1, None, 0)]
    assert "resumed after step 2" in run.output and weights(run) == clean_weights


def test_a_random_rank_is_the_one_in_the_recorded_plan(train):
    run = train("kill rank=random signal=SEGV", seed=3)
    (victim,) = [rank for rank, name in signals(run).items() if name == "SIGSEGV"]
    assert f"kill rank={victim} signal=SEGV" in (run.folder / "plan.json").read_text()


def test_op_seq_group_and_nth_pick_their_collective(run_job):
    pickers = ["seq=5", "group=side", "group=1 nth=3", "op=all_reduce nth=3"]
    specs = [f"hang rank=1 for=1ms {keys}" for keys in (*(f"op={op}" for op in OPS), *pickers)]
    run = run_job(JOBS / "every_op.py", world_size=2, faults=specs)
    assert run.exit_code == 0, (run.errors, run.output)
    fired = [(fault.firings[0].op, fault.firings[0].seq) for fault in run.faults]
    logged = {op: int(seq) for op, seq in re.findall(r"(\w+) is SeqNum (\d+)", run.output)}
    assert dict(fired[: len(OPS)]) == logged
    assert fired[len(OPS) :] == [("all_to_all_single", 5), *(("all_reduce", n) for n in (1, 3, 2))]


def test_a_fault_that_never_fires_says_how_close_it_came(train):
    reasons = {
        "hang rank=1 step=99": "rank 1 ran 6 steps",
        "kill rank=0 op=scatter": "rank 0 never called scatter; it called all_gather, ",
        "hang rank=1 group=tp": "never used the group tp; it used default_pg (name 0)",
        "hang rank=1 op=all_reduce nth=50": "rank 1 matched 6 times, and nth is 50",
        "hang rank=1 seq=500": "rank 1 reached SeqNum 1",
        "kill rank=1 call=save": "rank 1 never called save",
        "kill rank=1 phase=abort": "rank 1 never entered the phase abort",
        "kill rank=1 attempt=2 id=late": "rank 1 had 1 attempt",
        "kill rank=1 after=late": "it comes after late, which never fired",
        "kill rank=1 after=1h": "rank 1 was not running after 3600.0s",
        "hang rank=1 op=all_reduce p=1e-9": "rank 1 had 6 chances at p=1E-9",
        "hang rank=1 op=all_gather step=4": "but none matched all the keys",
    }
    run = train(*reasons, expect="completed")
    assert (run.outcome, run.exit_code) == ("completed", 125)
    for (spec, reason), error in zip(reasons.items(), run.errors, strict=True):
        assert spec in error and reason in error


def test_steps_follow_the_optimizer_not_the_forward_calls(run_job, script):
    job = script("""
        import torch
        from torch.utils.checkpoint import checkpoint
        net = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)).cuda()
        optimizers = [torch.optim.SGD(layer.parameters(), lr=0.1) for layer in net]
        net[0].register_forward_hook(lambda *_: optimizers[1].step() if step == 2 else None)
        for step in range(1, 5):
            for part in range(2):
                print("starting", step, part)
                x = torch.ones(2, device="cuda", requires_grad=True)
                checkpoint(net, x, use_reentrant=True).sum().backward()
            for optimizer in optimizers:
                optimizer.step()
    """)
    run = run_job(job, world_size=1, faults=["kill rank=0 step=3"])
    # The second step's first forward steps an optimizer, so its second forward starts the third.
    assert run.output.splitlines()[-1] == "starting 2 1"


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_children_inherit_the_simulation_and_loader_workers_are_no_ranks(run_job, script, method):
    job = script("""
        import sys, torch, torch.distributed as dist, torch.multiprocessing as mp

        def main(rank, store):
            torch.cuda.set_device(rank)
            dist.init_process_group("nccl", f"file://{store}", rank=rank, world_size=2)
            # Each worker calls a module, which would start a step if it were a rank.
            loader = torch.utils.data.DataLoader(
                [1.0] * 4, None, collate_fn=torch.nn.Identity(), num_workers=1,
                multiprocessing_context="fork",
            )
            for value in loader:
                x = torch.tensor([value], device="cuda")
                dist.all_reduce(x)
                print(f"sum {x.item()}\\n", end="", flush=True)

        if __name__ == "__main__":
            mp.start_processes(main, (sys.argv[2],), nprocs=2, start_method=sys.argv[1])
    """)
    faults = ["kill rank=1 op=all_reduce nth=3", "kill rank=0 step=1"]
    run = run_job(sys.executable, job, method, job.with_name("store"), faults=faults)
    assert [fault.fired for fault in run.faults] == [1, 0], run.output
    assert (signals(run), run.attempts) == ({0: "SIGTERM", 1: "SIGKILL"}, 1)
    assert "sum 2.0" in run.output
