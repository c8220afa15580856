"""Pre-emption, requeues, and faults in a rank's workers."""

import re
import sys

import pytest
from conftest import TORCHRUN

IDLER = """
    import os, signal, sys, time, torch.distributed as dist
    def on_notice(number, _):
        os.write(1, f"{signal.Signals(number).name} on {os.environ['RANK']}\\n".encode())
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP):
        signal.signal(number, on_notice)
    dist.init_process_group("gloo")
    dist.barrier()
    time.sleep(600)
"""
LOADER = """
    import os, sys, time, torch, torch.distributed as dist
    from torch.utils.data import DataLoader, Dataset
    class Data(Dataset):
        def __len__(self):
            return 20
        def __getitem__(self, index):
            return torch.ones(2)
    dist.init_process_group("gloo")
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters())
    for epoch in range(4):
        began = time.monotonic()
        # A tensor is fetched from its worker, so a kill could also end in any socket's error.
        collate = len if epoch == 2 else None
        try:
            for _ in DataLoader(Data(), num_workers=1, prefetch_factor=1, collate_fn=collate):
                model(torch.ones(2)).sum().backward()
                optimizer.step()
            print(f"epoch: {'slow' if time.monotonic() - began > 300 else 'quick'}")
        except RuntimeError as error:
            print("epoch:", *str(error).split(), repr(error.__cause__))
"""


def test_the_grace_ends_in_sigkill_and_the_requeued_job_is_spared(run_job, script):
    fault = "preempt signal=USR1 to=ranks grace=2m after=1m"
    run = run_job(script(IDLER), world_size=2, restarts=1, faults=fault)
    assert (run.exit_code, run.attempts) == (0, 2), run.output
    assert sorted(re.findall(r"SIG\w+ on \d", run.output)) == ["SIGUSR1 on 0", "SIGUSR1 on 1"]
    notice = run.faults[0].firings[0].seconds
    assert all(120 <= rank.ended_seconds - notice < 150 for rank in run.ranks[:2])
    assert [rank.signal_sender for rank in run.ranks] == ["scheduler", "scheduler", None, None]
    assert (run.diagnosis.cause, run.diagnosis.culprits) == ("preempted", [])


@pytest.mark.slow
def test_torchrun_cuts_a_long_grace_to_its_own_30_seconds(run_job, script):
    run = run_job(*TORCHRUN, script(IDLER), faults="preempt to=command grace=5m after=1m")
    assert (run.outcome, run.diagnosis.cause) == ("failed", "preempted"), run.output
    notice = run.faults[0].firings[0].seconds
    assert 30 <= min(rank.ended_seconds for rank in run.ranks) - notice < 60


def test_a_fault_can_come_a_while_after_another_with_any_signal(run_job, script):
    faults = ["kill rank=0 signal=HUP id=first", "kill rank=1 signal=SIGBUS after=first+2m"]
    run = run_job(script(IDLER), world_size=2, faults=faults)
    first, second = (fault.firings[0].seconds for fault in run.faults)
    assert 119.9 <= second - first < 150
    assert "SIGHUP on 0" in run.output and run.ranks[1].signal == "SIGBUS"


def test_any_command_is_run_again_with_none_of_its_processes_left(run_job, script, tmp_path):
    job = script("""
        import os, pathlib, subprocess, sys, time
        log = pathlib.Path(sys.argv[1])
        earlier = log.read_text().split() if log.exists() else []
        print("alive:", sum(os.path.exists(f"/proc/{pid}") for pid in earlier), flush=True)
        with log.open("a") as file:
            print(subprocess.Popen(["sleep", "1000000"], start_new_session=True).pid, file=file)
        sys.exit(0 if len(earlier) == 2 else 3)
    """)
    run = run_job(sys.executable, job, tmp_path / "pids", restarts=5, restart_delay="10m")
    assert (run.exit_code, run.output.split()[1::2]) == (0, ["0"] * 3), run.output
    assert 1200 <= run.simulated_seconds < 1500
    assert run_job("sh", "-c", "echo once; exit 7", restarts=1).exit_code == 7


def test_faults_strike_a_data_loaders_worker(run_job, script):
    faults = [
        "stall rank=0 process=worker step=3 for=10m",
        "raise rank=0 process=worker call=__main__:Data.__getitem__ nth=25 message=unreadable",
        "kill rank=0 process=worker step=30",
    ]
    run = run_job(script(LOADER), world_size=1, faults=faults)
    stalled, raised, killed, healthy = re.findall(r"^epoch: (.*)", run.output, re.MULTILINE)
    assert (run.exit_code, stalled, healthy) == (0, "slow", "quick"), run.output
    assert "in DataLoader worker process 0" in raised and "unreadable" in raised
    assert "killed by signal" in killed or "exited unexpectedly" in killed


def test_a_slow_device_stretches_its_work_and_not_the_hosts(run_job, script):
    job = script("""
        import time, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        began = time.monotonic()
        square = torch.ones(500, 500, device="cuda")
        product = square @ square
        print("lags:", not torch.cuda.current_stream().query())
        print(product[0, 0].item(), time.monotonic() - began > 2)
    """)
    run = run_job(job, world_size=1, faults="slow rank=0 by=1000000%")
    assert run.exit_code == 0 and "lags: True\n500.0 True" in run.output, run.output
