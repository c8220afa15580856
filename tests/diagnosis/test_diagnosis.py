import json
import pickle
import re

import pytest
from conftest import JOBS, ROOT, TORCHRUN
from histories import Story
from hypothesis import given, settings
from hypothesis import strategies as st

from pgsim.diagnosis.causes import Cause
from pgsim.diagnosis.recovery import detection_and_resumption
from pgsim.record.calls import Group
from pgsim.record.history import Incident, Member, rounds_of
from pgsim.record.processes import RankResult


@pytest.fixture
def story():
    story = Story(4)
    story.train(3)
    return story


def test_a_healthy_job_has_nobody_to_blame(story):
    assert story.verdict("completed") == ("none", [])


def test_the_absent_rank_is_named_and_not_the_first_to_time_out(story):
    story.block(story.but(2), line=11)
    story.time_out(0)
    assert story.verdict() == ("absent", [2])
    assert story.summary.startswith(
        "rank 2 never called all_reduce (default_pg, SeqNum=4) at train.py:11"
    )
    assert [(wait.call.ranks, wait.on) for wait in story.findings[0].waits] == [([0, 1, 3], [2])]


@given(st.text(), st.floats(0.01, 500), st.sampled_from(["", "timed out", "Connection reset"]))
def test_no_wording_or_late_bystander_excuses_a_ranks_own_exception(text, seconds, sound):
    story = Story(4)
    story.block(story.but(0))
    story.happen(2, "exception", f"{text}{sound}", after=seconds, origin="own")
    assert story.verdict() == ("exception", [2])


@pytest.mark.parametrize(
    ("origin", "seconds", "verdict"),
    [
        ("wait", 2, ("absent", [0])),
        ("store", 2, ("absent", [0])),
        ("deadline", 2, ("exception", [2])),
        ("deadline", 60, ("absent", [0])),
    ],
)
def test_an_exception_out_of_a_wait_is_the_victims(story, origin, seconds, verdict):
    story.block(story.but(0))
    story.happen(2, "exception", "Error", after=seconds, origin=origin)
    assert story.verdict() == verdict


@pytest.mark.parametrize(
    ("recorded_after", "aborted", "verdict"),
    [
        (0.0002, False, ("absent", [0])),
        (0.0002, True, ("exception", [2])),
        (3, False, ("exception", [2])),
    ],
)
def test_a_calls_failure_may_be_recorded_just_after_its_exception(
    story, recorded_after, aborted, verdict
):
    _, call, *_ = story.block(story.but(0))
    story.happen(2, "exception", "RuntimeError", origin="own")
    call.failed, call.aborted, call.ended = True, aborted, story.now + recorded_after
    assert story.verdict() == verdict


def test_an_abort_is_a_victims_only_after_its_watchdog_has_spoken(story):
    story.block(story.but(0))
    story.happen(2, "signal", "SIGABRT", after=2, sender="itself")
    assert story.verdict() == ("signal", [2])
    story.members[2].incidents.insert(0, Incident(story.now - 0.1, "timeout", ""))
    assert story.verdict() == ("absent", [0])


def test_a_rank_that_gave_up_on_the_store_is_not_blamed_with_the_absent_one(story):
    story.block([0, 1])
    story.happen(2, "exception", "DistStoreError", after=300, origin="store")
    assert story.verdict() == ("absent", [3])


def test_a_host_that_went_down_is_named(story):
    for rank in (0, 1):
        story.happen(rank, "signal", "SIGKILL", sender="outside", hosts=(0,))
    assert story.verdict() == ("signal", [0, 1])
    assert story.summary == "host 0 went down, and ranks 0-1 with it"


def test_a_stack_from_before_a_ranks_last_call_is_not_given(story):
    stack = 'Thread 0x1 (most recent call first):\n  File "/jobs/train.py", line {} in {}\n'
    story.members[2].stacks.append((0, stack.format(5, "prepare")))
    story.block(story.but(2))
    story.time_out(0)
    assert story.verdict() == ("absent", [2]) and "prepare" not in story.summary
    story.members[2].stacks.append((100, stack.format(1, "pin") + stack.format(7, "save")))
    story.verdict()
    assert story.summary.endswith("it was in save at train.py:7")


def test_a_call_that_no_peer_matched(story):
    story.call([1], "send", peer=2)
    assert story.verdict("completed") == ("none", [])  # Rank 2 may yet come.
    story.call(op="destroy_process_group", group=story.group(0, 1, 2, 3))
    assert story.verdict("completed") == ("unmatched", [])
    story.call([2], "recv", peer=None)
    assert story.verdict("completed") == ("none", [])


def test_each_rank_may_make_only_its_own_group_if_that_works(story):
    for ranks in ((0, 1), (2, 3)):
        story.call(op="new_group", group=Group("1/new", "1", ranks), seq=1, count=ranks[0])
        story.call(group=Group("1/0", "1", ranks))
    assert story.verdict("completed") == ("none", [])
    story.block([0], group=Group("1/0", "1", (0, 1)))
    story.time_out(0)
    assert story.verdict() == ("absent", [1])


def test_what_the_store_kept_from_an_earlier_attempt(story):
    story.block(story.but(2))
    story.time_out(0)
    later = story.restart()
    later.happen(0, "dump_signal")
    later.train(3)
    later.happen(0, "signal", "SIGABRT", after=480, sender="itself")
    assert story.verdict() == ("absent", [2])
    assert [(f.attempt, f.cause, f.culprits) for f in story.findings[1:]] == [
        (2, "stale_store", [])
    ]
    assert "aborted the healthy job 480 s later" in story.findings[1].summary
    later.members[0].incidents.clear()
    later.happen(1, "peer_lost", sender="process 100")
    story.verdict()
    assert "rank 1 found the communicator id of an earlier attempt" in story.findings[1].summary


def test_a_job_that_is_stopped_from_above_has_noticed_nothing(story):
    story.block(story.but(2))
    start = story.now
    story.happen(0, "dismissed", "SIGTERM", after=180, sender="launcher")
    story.happen(0, "exit", "1")
    assert detection_and_resumption(story.history, start) == (None, None)
    story.restart()
    assert detection_and_resumption(story.history, start)[0] == start + 180


def test_waits_are_followed_across_groups(story):
    story.block([2], group=story.group(2, 3))
    story.block([0, 1])
    story.time_out(0)
    assert story.verdict() == ("absent", [3])


def test_a_wait_cycle_across_groups_gives_each_line_and_no_guess(story):
    one, other = story.group(0, 1), story.group(0, 1, 2)
    story.block([0], group=one, line=20)
    story.block([1, 2], group=other, line=30)
    story.time_out(2)
    assert story.verdict() == ("cycle", [])
    assert all(text in story.summary for text in ("ranks 0-1 wait", "train.py:20", "train.py:30"))


def test_the_one_rank_that_uses_groups_in_another_order_is_named(story):
    story.block([1], group=story.group(0, 1, 2, 3), line=20)
    story.block(story.but(1))
    story.time_out(0)
    assert story.verdict() == ("cycle", [1])


def test_two_large_sends_are_a_cycle(story):
    story.block([0], "send", peer=1)
    story.block([1], "send", peer=0)
    story.time_out(1)
    assert story.verdict() == ("cycle", [])


@pytest.mark.parametrize("odd", [{"op": "broadcast"}, {"count": 5}, {"reduction": "max"}])
def test_the_first_mismatch_is_given_with_the_line_on_each_rank(story, odd):
    story.block(story.but(3))
    story.block([3], line=77, **odd)
    story.block([1], "barrier")
    story.block([0, 2], "gather")
    story.time_out(1)
    assert story.verdict() == ("divergence", [3])
    lines = [(call.ranks, call.source) for call in story.findings[0].calls]
    assert lines == [([0, 1, 2], "/jobs/train.py:10"), ([3], "/jobs/train.py:77")]


def test_a_mismatch_between_two_ranks_names_neither():
    story = Story(2)
    story.block([0])
    story.block([1], count=9)
    story.time_out(0)
    assert story.verdict() == ("divergence", [])


def test_a_call_left_out_is_traced_back_from_where_it_shows():
    story = Story(2)
    story.train(2)
    story.step([1])
    story.train(2)
    story.block([0])
    story.time_out(0)
    assert story.verdict() == ("divergence", [1])
    assert "SeqNum=3" in story.summary and "in step 3" in story.summary


def test_a_lone_extra_call_is_the_callers_fault(story):
    story.block([0], "barrier")
    story.block(story.but(0), "destroy_process_group", group=story.group(0, 1, 2, 3))
    story.time_out(0)
    assert story.verdict() == ("extra_call", [0])


def test_a_rank_that_the_launcher_cut_off_is_not_blamed_with_the_dead_one(story):
    story.block([0])
    story.happen(1, "signal", "SIGKILL", after=3, sender="outside")
    for rank in story.but(1):
        story.happen(rank, "dismissed", "SIGTERM", sender="launcher")
    assert story.verdict() == ("signal", [1])


def test_a_peer_that_hears_of_a_death_first_is_not_its_cause(story):
    story.call(story.but(3), failed=True)
    story.happen(0, "exception", "RuntimeError: read error")
    story.happen(3, "exit", "3", after=0.1)
    assert story.verdict() == ("exit", [3])


def test_a_long_blockage_comes_before_a_later_death(story):
    story.block(story.but(2))
    story.happen(0, "signal", "SIGKILL", after=300, sender="outside")
    assert story.verdict() == ("absent", [2])


def test_it_says_unknown_when_all_are_there_or_the_record_is_gone(story):
    story.block()
    story.time_out(0)
    assert story.verdict() == ("unknown", []) and story.summary.startswith("unknown")

    story = Story(3)
    story.block([0, 1])
    story.members[2].gap = (0, float("inf"))
    story.time_out(0)
    assert story.verdict() == ("unknown", [])


def test_an_interrupt_in_a_healthy_job_blames_nobody(story):
    story.block([0, 1])
    story.happen(0, "dismissed", "SIGINT", sender="launcher")
    assert story.verdict() == ("unknown", [])


def test_a_straggler_is_not_confused_with_those_that_it_delays(story):
    pair, start = story.group(2, 3), story.now
    story.call([0, 1], ended=start + 5)
    story.call([2], group=pair, ended=start + 5)
    story.now = start + 5
    story.call([3], group=pair, skipped=5)
    story.call([2], skipped=5)
    story.call([3], skipped=5)
    assert story.verdict("completed") == ("straggler", [3])


def test_a_rank_that_only_queued_for_a_core_is_no_straggler(story):
    story.call(story.but(1), ended=story.now + 8)
    story.now += 8
    story.call([1])
    assert story.verdict("completed") == ("none", [])


def test_results_and_replicas_that_differ(story):
    story.step(weights={2: 7})
    assert story.verdict("completed") == ("values", [2])

    story = Story(3)
    story.call([0, 2], fingerprint=1)
    story.call([1], fingerprint=2)
    assert story.verdict("completed") == ("values", [1])


def test_two_replicas_that_part_name_neither():
    story = Story(2)
    for weights in ({0: 1, 1: 1}, {0: 2, 1: 2}, {0: 3, 1: 4}):
        story.step(weights=weights)
    assert story.verdict("completed") == ("values", [])


def test_a_later_step_says_which_replica_left_when_few_were_readable(story):
    for member in story.members:
        member.replicas[8] = "ddp"
    story.train(1)
    story.step(weights={0: None, 1: 5, 2: 6, 3: None})
    assert story.verdict("completed") == ("values", [])
    story.step(weights={0: 7, 1: 7, 2: 8, 3: 7})
    assert story.verdict("completed") == ("values", [2])
    assert "after optimizer step 5 the parameters of rank 2 differ" in story.summary


def test_shards_are_not_replicas_even_if_a_warm_up_leaves_them_equal():
    story = Story(4)
    story.train(2)
    for step in range(3):
        story.step(weights={rank: step + 10 * (rank % 2) for rank in story.ranks})
    assert story.verdict("completed") == ("none", [])


@pytest.mark.parametrize(("lasts", "verdict"), [(True, ("values", [1])), (False, ("none", []))])
def test_a_nan_counts_only_if_the_job_is_not_rid_of_it(story, lasts, verdict):
    story.call()[1].gave_non_finite = True
    for _ in range(3):
        story.step()
        story.call(gave_non_finite=lasts)
    assert story.verdict("completed") == verdict


@settings(max_examples=200)
@given(st.data())
def test_one_stalled_rank_is_named_whatever_the_groups_and_whoever_times_out(data):
    story = Story(data.draw(st.integers(2, 8)))
    members = st.lists(st.sampled_from(story.ranks), min_size=2, unique=True).map(sorted)
    program = [story.group(*ranks) for ranks in data.draw(st.lists(members, max_size=8))]
    stalled, when = data.draw(st.sampled_from(story.ranks)), data.draw(st.integers(0, len(program)))
    stuck = set()
    for index, group in enumerate([*program, story.world]):
        stuck |= {stalled} if index == when else set()
        if stuck & set(group.members):
            story.block(sorted(set(group.members) - stuck), group=group)
            stuck |= set(group.members)
        else:
            story.call(group=group)
    story.time_out(data.draw(st.sampled_from(story.but(stalled))))
    assert story.verdict() == ("absent", [stalled])


def test_each_restart_is_a_round_and_the_job_resumes_in_the_next(story):
    story.happen(1, "signal", "SIGKILL", sender="outside")
    killed = story.now
    story.members[1].end = killed + 0.25
    later = Story(4)
    later.now = killed + 9
    later.call()
    for member in later.members:
        member.start, member.process = killed + 5, RankResult(member.rank, 2, 9, 0, None)
    story.members, story.now = story.members + later.members, later.now
    assert detection_and_resumption(story.history, killed) == (killed + 0.25, killed + 9)
    assert story.verdict("completed") == ("signal", [1])


def test_jobs_with_stores_of_their_own_are_not_mixed():
    places = [(0, "a"), (1, "b"), (0, "b"), (1, "a")]
    members = [
        Member(r, RankResult(r, 1, 9, 0, None), i, store=s) for i, (r, s) in enumerate(places)
    ]
    assert [{m.store for m in r.members.values()} for r in rounds_of(members)] == [{"a"}, {"b"}]


@pytest.mark.every_device
@pytest.mark.slow_on_npu
def test_bugs_in_a_real_job_are_found_with_no_fault(run_job):
    run = run_job(JOBS / "bugs.py", world_size=3, restarts=9)
    found = [(f.attempt, f.cause, f.culprits) for f in run.diagnosis.findings]
    assert found == [
        (1, "exception", [1]),
        (2, "divergence", [2]),
        (3, "cycle", [0]),
        (4, "values", [1]),
        (4, "straggler", [2]),
    ], run.diagnosis
    assert run.diagnosis.culprits == [1] and run.outcome == "completed"
    lines = (JOBS / "bugs.py").read_text().splitlines()
    sources = [lines[int(c.source.rpartition(":")[2]) - 1] for c in run.diagnosis.findings[1].calls]
    assert [line.strip() for line in sources] == ["dist.all_reduce(x)", "dist.all_reduce(x[:2])"]
    raised = run.ranks[1].exception
    assert (raised.type, raised.message) == ("ValueError", "bad batch")


SUBTLE_BUGS = {
    "raises_what_sounds_like_a_timeout": ("exception", [2], "the data server timed out"),
    "aborts_with_a_call_queued": ("signal", [2], "SIGABRT"),
    "prints_the_watchdogs_words": ("exit", [2], "exited with 3"),
    "gives_up_by_its_own_watchdog": ("absent", [1], "never called all_reduce"),
    "misses_a_monitored_barrier": ("absent", [2], "it was in load_batch at subtle_bugs.py"),
    "misses_a_send_on_gloo": ("absent", [1], "never called the send that rank 0 waits for"),
    "bypasses_the_wrapper": ("values", [1], "never agreed"),
    "never_shares_its_first_weights": ("values", [2], "never agreed"),
    "calls_from_a_second_thread": ("divergence", [1], "from a second thread"),
    "calls_on_another_device": ("silent_device", [1], "on device 5, but its communicator is on"),
    "gathers_with_a_bad_index": ("device_error", [1], "assert in aten::gather"),
    "sends_to_nobody": ("unmatched", [0], "ranks 1-2 never matched it"),
}


@pytest.mark.slow
def test_bugs_that_invite_blame_on_the_wrong_rank(run_job):
    run = run_job(JOBS / "subtle_bugs.py", *SUBTLE_BUGS, world_size=3, restarts=len(SUBTLE_BUGS))
    firsts = {finding.attempt: finding for finding in reversed(run.diagnosis.findings)}
    for attempt, (name, (cause, culprits, words)) in enumerate(SUBTLE_BUGS.items(), 1):
        found = firsts[attempt]
        assert (found.cause, found.culprits) == (cause, culprits), (name, found)
        assert words in found.summary
    assert [frame.split()[0] for frame in firsts[5].stack][:2] == [
        "load_batch",
        "misses_a_monitored_barrier",
    ]


@pytest.mark.slow
def test_ranks_that_disagree_on_a_groups_size_hang_and_the_odd_one_is_named(run_job):
    run = run_job(JOBS / "subtle_bugs.py", "passes_another_list_to_new_group", world_size=3)
    assert (run.outcome, run.diagnosis.cause, run.diagnosis.culprits) == ("hung", "groups", [1])
    assert "rank 1 called new_group with ranks 0-1" in run.diagnosis.summary


@pytest.mark.parametrize(("habit", "count"), [("careless", 1), ("careful", 0)])
def test_a_step_on_an_aborted_collective_counts_if_its_weights_are_kept(run_job, habit, count):
    faults = "hang rank=1 op=all_reduce nth=3"
    run = run_job(JOBS / "aborted_step.py", habit, world_size=2, faults=faults)
    assert (run.outcome, run.diagnosis.culprits) == ("completed", [1]), run.output
    wrong = [finding.summary for finding in run.diagnosis.findings if finding.cause == "values"]
    assert len(wrong) == count and all("aborted, and then saved" in text for text in wrong)


@pytest.mark.slow
def test_a_helper_process_is_no_attempt(run_job, script):
    job = script("""
        import os, torch, torch.distributed as dist
        from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType, async_save
        if __name__ == "__main__":
            dist.init_process_group("gloo")
            kind, path = AsyncCheckpointerType.PROCESS, os.environ["PGSIM_SCRATCH"]
            state = {"x": torch.ones(4)}
            async_save(state, checkpoint_id=path, async_checkpointer_type=kind).result()
            dist.destroy_process_group()
    """)
    run = run_job(job, world_size=1, faults="kill rank=0 attempt=2")
    assert (run.outcome, run.attempts, run.diagnosis.cause) == ("completed", 1, "none"), run.output
    assert run.faults[0].misses == ["rank 0 had 1 attempt"]


@pytest.mark.slow
@pytest.mark.legacy_class
def test_torchruns_stale_dump_signal_is_named(run_job, script):
    job = script("""
        import os, time, torch, torch.distributed as dist
        torch.cuda.set_device(rank := int(os.environ["RANK"]))
        dist.init_process_group("nccl")
        time.sleep(5 * rank)  # Or else it could find the last attempt's communicator id.
        for _ in range(60):
            dist.all_reduce(x := torch.ones(2, device="cuda"))
            time.sleep(x.sum().item() * 5)
    """)
    run = run_job(*TORCHRUN, job, faults="hang rank=1 op=all_reduce nth=2")
    (stale,) = [finding for finding in run.diagnosis.findings if finding.cause == "stale_store"]
    assert (run.diagnosis.culprits, stale.attempt) == ([1], 2) and "aborted" in stale.summary


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["hang", "comm_error", "exit code=0", "raise", "skip", "slow"])
def test_the_faulty_rank_is_named_on_gloo(run_job, train_script, fault):
    faults = f"{fault} rank=2 step=3"
    run = run_job(train_script, "--timeout=20", world_size=3, device="cpu", faults=faults)
    assert run.diagnosis.culprits == [2], run.diagnosis


def test_the_docs_list_every_cause():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs" / "diagnosis.md").read_text(), re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", " ".join(rows))) == {"cause", *Cause.known}


def test_a_cause_is_plain_text_to_a_user(story):
    story.happen(1, "exit", "3")
    cause, _ = story.verdict()
    assert (f"{cause}", repr(cause), json.dumps(cause)) == ("exit", "'exit'", '"exit"')
    assert pickle.loads(pickle.dumps(cause)) is cause


def test_ranks_that_all_give_up_on_the_store_blame_none_of_them(story):
    for rank in story.ranks:
        story.happen(rank, "exception", "DistStoreError: wait timeout", origin="store", after=75)
    assert story.verdict() == ("store", [])
    assert "rank 0 raised DistStoreError" in story.summary
