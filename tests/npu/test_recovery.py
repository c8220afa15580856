"""Device faults, and Ascend's in-place recovery from them."""

import pytest
from conftest import EXAMPLES, weights

import pgsim

RECOVERY = EXAMPLES / "uce_recovery.py"


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    run = pgsim.run([RECOVERY], world_size=2, out=tmp_path_factory.mktemp("clean"))
    assert run.exit_code == 0 and len(weights(run)) == 1, run.output
    return weights(run)


@pytest.mark.parametrize(
    ("fault", "message", "damages", "args", "queue"),
    [
        ("uce", "UCE ERROR", True, [], "1"),
        ("uce", "UCE ERROR", True, ["--resume"], "0"),
        pytest.param("uce op=all_reduce nth=2", "UCE ERROR", True, [], "2", marks=pytest.mark.slow),
        ("device_error code=ecc", "HBM MULTI BIT ECC ERROR", True, [], "1"),
        ("device_error code=link", "HCCS LINK ERROR", False, [], "0"),
        ("device_error code=retry_failed", "HCCL OP RETRY FAILED", False, [], "1"),
        ("device_error code=suspect_memory", "SUSPECT MEM ERROR", False, ["--resume"], "1"),
        ("device_error code=suspect_remote", "SUSPECT REMOTE ERROR", False, [], "0"),
    ],
)
def test_recovery_ends_with_the_clean_weights(
    run_job, undisturbed, fault, message, damages, args, queue
):
    faults, env = [f"{fault} rank=1 step=3"], {"TASK_QUEUE_ENABLE": queue}
    run = run_job(RECOVERY, *args, world_size=2, faults=faults, env=env)
    assert (run.exit_code, weights(run)) == (0, undisturbed), run.output
    assert f"[1] {message}" in run.output and f"[1] memory is damaged: {damages}" in run.output
    assert "[0] FORCE STOP" in run.output or queue == "0"


def test_a_second_fault_on_another_rank_is_recovered_too(run_job, undisturbed):
    run = run_job(RECOVERY, world_size=2, faults=["uce rank=1 step=2", "uce rank=0 step=4"])
    assert (run.exit_code, weights(run)) == (0, undisturbed), run.output
    assert "[0] UCE ERROR" in run.output and "[1] UCE ERROR" in run.output


def test_damaged_memory_is_refused_until_it_is_written_and_its_values_are_lost(python):
    result = python("""
        from pgsim import SimulatedProcessGroup
        import torch, torch_npu
        from torch_npu.npu._recovery import update_npu_tensor_to_safe

        def attempt(call):
            try:
                print(call())
            except RuntimeError as error:
                print([word for word in ("UCE ERROR", "unsafe data") if word in str(error)])

        weight, other = torch.nn.Parameter(torch.ones(2).npu()), torch.ones(2).npu()
        group = SimulatedProcessGroup("hccl")
        group.inject("uce")
        attempt(other.sum)
        attempt(other.sum)
        torch_npu.npu.stop_device(0)
        print(bool(torch_npu.npu.check_uce_in_memory(0)))
        torch_npu.npu.restart_device(0)
        attempt(lambda: other.sum().item())
        attempt(weight.sum)
        update_npu_tensor_to_safe(weight)
        print(weight.tolist())
    """)
    assert result.stdout.splitlines()[-6:] == [
        *["['UCE ERROR']"] * 2,
        "True",
        "2.0",
        "['unsafe data']",
        "[nan, nan]",
    ], result.stderr


def test_a_memory_error_with_no_memory_is_not_a_pass(run_job, script):
    job = script("import torch.distributed as dist\ndist.init_process_group('hccl')")
    run = run_job(job, world_size=1, faults=["uce rank=0"])
    assert run.exit_code == 125 and "no live NPU memory" in run.errors[0]
