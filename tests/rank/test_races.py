"""What the race check finds in a rank, and what it leaves alone."""

import ast
import re

import pytest
from conftest import DEVICE, JOBS

pytestmark = pytest.mark.every_device

JOB = JOBS / "races.py"
CASES = {
    node.name: ast.get_docstring(node)
    for node in ast.parse(JOB.read_text()).body
    if isinstance(node, ast.FunctionDef)
    and node.decorator_list
    and (DEVICE == "cuda" or not node.name.startswith("cuda_"))
}


def case_of(race):
    functions = (frame.rpartition(" in ")[2] for frame in race.second.stack)
    return next(name for name in functions if name in CASES)


def test_each_case_has_its_race_and_no_other(run_job):
    run = run_job(JOB, "racy", world_size=2)
    assert (run.outcome, run.exit_code, run.diagnosis.cause) == ("completed", 123, "race")
    found = [
        (case_of(race), f"{race.kind} {race.missing} {race.first.op} {race.second.op}")
        for race in run.races
    ]
    assert sorted(found) == sorted((name, text) for name, text in CASES.items() if text)

    races = {case_of(race): race for race in run.races}
    plain = races["no_wait_after"]
    assert (plain.ranks, plain.count, plain.second.stream) == ([0, 1], 2, "the default stream")
    assert re.fullmatch(r"stream \d+", plain.first.stream)
    assert (source_line(plain.first), source_line(plain.second)) == ("x.mul_(2)", "x.sum()")
    assert races["buffer_of_a_send"].ranks == [0]
    assert races["host_tolist"].second.stream == "the host"
    assert source_line(races["host_save"].second).startswith("torch.save(")
    assert source_line(races["in_backward"].first) == "loss.backward()"
    assert races["in_backward"].first.stack[0].endswith("MulBackward0")


def source_line(access):
    file, _, line = access.source.rpartition(":")
    assert file == str(JOB)
    return JOB.read_text().splitlines()[int(line) - 1].strip()


def test_no_case_has_a_race_once_it_is_fixed(run_job):
    run = run_job(JOB, "fixed", world_size=2)
    assert (run.races, run.exit_code) == ([], 0), run.output


@pytest.mark.slow_on_npu
def test_torchs_own_ways_to_overlap_work_have_no_race(run_job):
    styles = ["ddp", "ddp_with_a_hook", "fsdp", "fsdp2", "fsdp2_offloaded", "hsdp"]
    styles += ["tensor_parallel", "pipeline", "pinning_thread", "saved"]
    run = run_job(JOBS / "parallel_styles.py", *styles, world_size=4)
    assert (run.races, run.exit_code) == ([], 0), run.output
