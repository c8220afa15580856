"""Faults in ProcessGroupNCCL2, which "nccl" means on the newest torch."""

import pytest
from conftest import signals, weights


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


def test_what_needs_the_legacy_class_says_so(train, python):
    run = train("watchdog_stall rank=1 step=2")
    assert run.exit_code == 125 and "ProcessGroupNCCL2 is out of reach" in run.errors[0]
    result = python("import pgsim; pgsim.SimulatedProcessGroup('nccl')")
    assert "need the legacy ProcessGroupNCCL, which this torch lacks" in result.stderr
