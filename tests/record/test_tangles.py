"""Lines that ranks print at the same moment."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from pgsim.record.output import Piece
from pgsim.record.tangles import untangled
from pgsim.report.sameness import Same

PRINTS = st.sampled_from(
    [[b"weights", b" ", b"a1", b"\n"], [b"weights b2", b"\n"], [b"step 3\nloss 4\n"], [b"\n"]]
)


def pieces(*writes):
    return [Piece(time, data, False) for time, data in enumerate(writes)]


@given(st.lists(st.lists(PRINTS, max_size=4), max_size=4), st.randoms(use_true_random=False))
def test_any_interleaving_gives_the_ranks_own_lines(ranks, random):
    writes = [[data for printed in rank for data in printed] for rank in ranks]
    turns = [rank for rank, own in enumerate(writes) for _ in own]
    random.shuffle(turns)
    left = [iter(own) for own in writes]
    shared = b"a launcher\n" + b"".join(next(left[rank]) for rank in turns) + b"its end\n"
    expected = b"a launcher\n" + b"".join(map(b"".join, writes)) + b"its end\n"
    result = untangled(shared, [pieces(*own) for own in writes])
    assert Counter(result.split(b"\n")) == Counter(expected.split(b"\n"))


def test_lines_stay_where_they_began():
    rank = pieces(b"one\n", b"loss", b" ", b"1", b"\n", b"two\n")
    result = untangled(b"one\none\nlossloss  11\n\nother\ntwo\ntwo\n", [rank, rank])
    assert result == b"one\none\nloss 1\nloss 1\nother\ntwo\ntwo\n"


def test_what_a_launcher_has_changed_or_kept_back_is_left_alone():
    rank = pieces(b"loss", b" ", b"1", b"\n", b"hidden\n")
    for shared in (b"[0]:loss 1\n", b"", b"loss launcher\n1\n"):
        assert untangled(shared, [rank]) == shared


def test_same_sees_no_difference_in_how_the_prints_met(run_job, script):
    job = script("""
        import os, torch.distributed as dist
        dist.init_process_group("gloo")
        for part in ("weights", " ", "abc", "\\n"):
            os.write(1, part.encode())
            dist.barrier()
    """)
    run = run_job(job, world_size=2)
    assert b"weightsweights" in (run.folder / "output.log").read_bytes()
    assert "weights abc\nweights abc\n" in run.output
    Same(r"^weights abc$").require_match_in(run)
