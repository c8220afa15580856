"""The fault kinds and keys that act alike on every vendor's device, on Gloo and on hardware."""

import json
import re
import sys

import pytest
from conftest import DEVICE, FRESH_STORE, JOBS, QUICK, TORCHRUN, weights

pytestmark = pytest.mark.every_device

# Gloo is the same in each environment, so one of them tests it.
TARGETS = [
    "simulated",
    pytest.param("hardware", marks=pytest.mark.slow_on_npu),
    *(["cpu"] if DEVICE == "cuda" else []),
]


@pytest.fixture
def run_on(cli, tmp_path):
    """Returns the output and the report of two ranks. The simulated devices play the hardware."""

    def run(target, faults, *job, env=None):
        outer = ["--out", "outer", "--", sys.executable, "-m", "pgsim", "run", "--hardware"]
        options = {"simulated": [], "cpu": ["--device", "cpu"], "hardware": outer}[target]
        specs = [word for fault in faults for word in ("--fault", fault)]
        result = cli(
            "run", *options, "--out", "run", *specs, "-n", 2, *job, env={**QUICK, **(env or {})}
        )
        report = json.loads((tmp_path / "run" / "report.json").read_text())
        return result.stdout + result.stderr, report

    return run


@pytest.mark.parametrize("target", TARGETS)
def test_each_fault_changes_the_collective_that_it_names(run_on, target):
    faults = {
        "corrupt rank=1 call=nan_input": ["nan", "nan"],
        "corrupt rank=1 call=inf_output with=inf in=output": ["right", "inf"],
        "corrupt rank=0 call=flipped_gather with=bitflip in=output": ["wrong", "right"],
        # Rank 1 only receives in the broadcast, and an integer has no NaN.
        "corrupt rank=1 call=unfit_then_fit": ["right right nan", "right right nan"],
        "skip rank=all call=skipped": ["wrong", "wrong"],
        "slow rank=1 call=slowed by=1s": ["late right", "late right"],
        "hang rank=0 call=hangs_then_another for=1s": ["late right right", "late right right"],
        "raise rank=all call=raises op=barrier message='bad batch'": ["bad batch", "bad batch"],
    }
    output, report = run_on(target, faults, JOBS / "outcomes.py")
    assert report["exit_code"] == 0, output
    for fault, expected in faults.items():
        name = re.search(r"call=(\w+)", fault)[1]
        assert [re.search(rf"\[{r}\] {name}: (.*)", output)[1] for r in (0, 1)] == expected, fault


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.legacy_class
@pytest.mark.slow
def test_a_hang_ends_in_the_backends_own_timeout(run_on, train_script, target):
    output, report = run_on(target, ["hang rank=1 step=3"], train_script, "--timeout", 5)
    assert (report["exit_code"], report["faults"][0]["fired"]) == (1, 1), output
    message = "Timed out waiting" if target == "cpu" else "Watchdog caught collective operation"
    assert message in output and "[1] step 2" in output and "step 6" not in output


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.legacy_class
def test_a_comm_error_ends_its_rank(run_on, train_script, target):
    output, report = run_on(target, ["comm_error rank=1 step=3 code=system"], train_script)
    assert report["exit_code"] == 1 and "A system call failed (injected by pgsim)" in output, output


def test_phases_and_calls_fire_where_they_say(run_job):
    faults = [
        "raise rank=0 phase=init message=init",
        "raise rank=0 phase=forward step=2 message=forward",
        "raise rank=0 phase=backward nth=3 message=backward",
        "oom rank=0 phase=optimizer step=4",
        "raise rank=0 call=moments:Saver.save times=2 message=save",
        "raise rank=0 call=in_thread message=thread",
        "raise rank=0 phase=destroy message=destroy",
    ]
    run = run_job(JOBS / "moments.py", world_size=1, faults=faults)
    assert run.exit_code == 0, run.output
    assert re.findall(r"^caught (.*)", run.output, re.MULTILINE) == [
        "RuntimeError init in init",
        "RuntimeError save in save 1",
        "RuntimeError forward in forward 2",
        "RuntimeError save in save 2",
        "RuntimeError backward in backward 3",
        f"OutOfMemoryError {DEVICE.upper()} in optimizer 4",
        "RuntimeError thread in thread",
        "RuntimeError destroy in destroy",
    ]


@pytest.mark.slow_on_npu
def test_a_sticky_error_and_a_restart_end_with_the_clean_weights(
    run_job, train_script, clean_weights, tmp_path
):
    faults = ["device_error rank=1 step=3 code=illegal_address", "slow rank=all attempt=2 by=1ms"]
    job = (train_script, "--checkpoint", tmp_path / "state")
    run = run_job(*TORCHRUN, *job, faults=faults, env=FRESH_STORE)
    assert (run.outcome, run.attempts, weights(run)) == ("completed", 2, clean_weights), run.output
    assert [fault.fired for fault in run.faults] == [1, 2]


@pytest.mark.slow
def test_a_lost_device_stays_lost_for_the_restart(run_job, train_script):
    run = run_job(*TORCHRUN, train_script, faults=["device_error rank=1 step=2 code=lost"])
    assert (run.outcome, run.attempts) == ("failed", 2)
    assert re.search("busy or unavailable|507033", run.output), run.output


@pytest.mark.legacy_class
def test_a_failed_init_raises_the_librarys_error(train):
    run = train("init_error rank=1 code=internal message='no room'")
    assert run.exit_code == 1 and "no room" in run.output and "step 1" not in run.output, run.output


@pytest.mark.legacy_class
def test_a_call_after_a_remote_peers_death_fails_when_its_retries_run_out(run_job, script):
    job = script("""
        import os, time, torch, torch.distributed as dist
        device = torch.accelerator.current_accelerator()
        torch.accelerator.set_device_index(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group(dist.get_default_backend_for_device(device))
        for _ in range(2):
            dist.all_reduce(torch.ones(1, device=device))
            torch.accelerator.synchronize()
            time.sleep(60 if os.environ["RANK"] == "0" else 0)
    """)
    run = run_job(job, world_size=2, hosts=2, faults=["exit host=1 op=all_reduce nth=2 code=0"])
    assert {"cuda": "IBV_WC_RETRY_EXC_ERR", "npu": "EI0013"}[DEVICE] in run.output
    assert "host1 (rank 1)" in run.output and 90 < run.simulated_seconds < 200
    assert [rank.exit_code or rank.signal for rank in run.ranks] == ["SIGABRT", None]
