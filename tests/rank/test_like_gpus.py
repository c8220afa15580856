"""What NCCL's, CUDA's and torch's source say of GPUs, as the probes for real ones ask it."""

import pytest
from conftest import JOBS, ROOT

HARDWARE = ROOT / "benchmarks" / "hardware"
DIAGNOSES = {
    "ring_of_first_sends": ("hung", "cycle", "was blocked connecting"),
    "nine_sends_first": ("failed", "cycle", "in send"),
    "empty_send_left_out": ("failed", "divergence", "the ranks disagree"),
    "opposite_order_with_blocking_launches": ("hung", "cycle", "in all_reduce"),
}
FIRST_OF_EACH_JOB = [
    *DIAGNOSES,
    "first_collective_blocks_the_host",
    "broadcast_passes_along_the_ring",
    "blocking_launch_raises_at_its_own_call",
]


@pytest.fixture
def compare(torch, monkeypatch):
    monkeypatch.syspath_prepend(HARDWARE)
    import compare

    return compare


def test_every_probe_is_run_here(compare):
    assert sorted(names[0] for names in compare.jobs()) == sorted(FIRST_OF_EACH_JOB)


def test_a_result_that_an_abort_lets_out_is_still_a_hang(compare):
    output = "result a 1\nWatchdog caught collective operation timeout\nresult b done\n"
    assert compare.results_in(output, ["a", "b"], has_hung=False) == {"a": "1", "b": "hangs"}


@pytest.mark.parametrize("first", FIRST_OF_EACH_JOB)
def test_the_probes_give_what_the_source_says(compare, tmp_path, first):
    names = next(names for names in compare.jobs() if names[0] == first)
    results, run = compare.on_pgsim(names, tmp_path)
    assert results == {name: compare.probes.PROBES[name].expected for name in names}, run.output
    if first in DIAGNOSES:
        outcome, cause, words = DIAGNOSES[first]
        assert (run.outcome, run.diagnosis.cause) == (outcome, cause)
        assert words in run.diagnosis.summary
    else:
        assert (run.exit_code, run.notes) == (0, [])


def test_what_only_may_deadlock_is_a_note_with_both_lines(run_job):
    run = run_job(JOBS / "hazards.py", world_size=2, env={"NCCL_BUFFSIZE": "1024"})
    setting, order, loading = run.notes
    assert run.exit_code == 0 and "NCCL_BUFFSIZE is set, and pgsim ignores it" in setting
    assert "the other way round" in order and "aten::lgamma" in loading
    assert order.count("hazards.py:") == loading.count("hazards.py:") == 2


@pytest.mark.parametrize(
    ("options", "seconds", "words"),
    [
        ({}, 30, "IBV_WC_RETRY_EXC_ERR"),
        ({"env": {"NCCL_IB_TIMEOUT": "22"}}, 120, "IBV_WC_RETRY_EXC_ERR"),
    ],
)
def test_a_cut_link_fails_after_the_jobs_own_retries(train, options, seconds, words):
    run = train("link_down rank=1 step=3", hosts=2, **options)
    assert words in run.output and run.diagnosis.cause == "link"
    assert seconds <= run.faults[0].seconds_to_detection < seconds + 20


@pytest.mark.parametrize(("network", "is_cut"), [("ib", False), ("tcp", True)])
def test_a_cut_link_takes_the_store_and_gloo_with_it_only_on_tcp(run_job, network, is_cut):
    faults = "link_down rank=1 call=cut for=100s times=2"
    run = run_job(JOBS / "side_channels.py", world_size=2, hosts=2, faults=faults, network=network)
    assert run.exit_code == 0, run.output
    assert f"store waited {is_cut}" in run.output and f"gloo waited {is_cut}" in run.output
