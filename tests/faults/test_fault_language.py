import contextlib
import json
import re
import shlex

import pytest
from conftest import ROOT
from hypothesis import given
from hypothesis import strategies as st

from pgsim import UsageError
from pgsim.base import values
from pgsim.base.words import named
from pgsim.faults.catalogue import KINDS, SIGNALS
from pgsim.faults.keys import COLLECTIVE_KEYS, FILE_KEYS, OPS
from pgsim.faults.plan import make_plan
from pgsim.faults.reference import as_markdown, tables
from pgsim.faults.spec import parse_fault

COUNTS = st.integers(1, 10**9).map(str)
VALUES = {
    "rank": st.sampled_from(["all", "random"])
    | st.lists(st.integers(0, 1023).map(str), min_size=1, max_size=4).map(",".join),
    "op": st.sampled_from(OPS),
    "group": st.text(min_size=1).filter(lambda text: text.isprintable() and text == text.strip()),
    "seq": COUNTS,
    "step": COUNTS,
    "nth": COUNTS,
    "for": st.builds(
        "{}{}".format, st.integers(1, 999), st.sampled_from(["", "ms", "s", "m", "h"])
    ),
    "after": st.sampled_from(["first", "B-2", "1.5", "10m", "first+1m30s"]),
    "p": st.floats(1e-9, 1).map(str),
    "times": COUNTS | st.just("always"),
    "gil": st.sampled_from(["true", "False", "yes"]),
    "message": st.text(min_size=1, max_size=50).filter(lambda t: t.isprintable() and t.strip()),
    "signal": st.sampled_from(SIGNALS),
    "path": st.text(max_size=20).filter(str.isprintable).map("*/{}".format),
    "process": st.just("rank"),
    "by": st.sampled_from(["1s", "30%", "0.50 %", "100%"]),
}
OWN_VALUES = {("preempt", "signal"): st.sampled_from(["TERM", "sigusr1", "12"])}


def mappings_of(kind, is_at_a_file):
    elsewhere = COLLECTIVE_KEYS if is_at_a_file else FILE_KEYS
    return st.fixed_dictionaries(
        {"kind": st.just(kind.name), "rank": VALUES["rank"], "host": st.just("0")},
        optional={
            name: OWN_VALUES.get((kind.name, name), VALUES.get(name, st.just(key.example)))
            for name, key in kind.keys.items()
            if name not in ("rank", "host", *elsewhere)
            and (kind.name, name) != ("device_error", "for")
        },
    )


MAPPINGS = st.one_of(
    *(mappings_of(kind, kind.trigger == "file") for kind in KINDS.values()),
    *(mappings_of(KINDS[name], True) for name in ("kill", "stall", "power_loss")),
)


@pytest.fixture
def plan_from(tmp_path):
    def read(content, **options):
        path = tmp_path / "plan.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return make_plan(path=path, **options)

    return read


@given(MAPPINGS)
def test_a_mapping_its_spec_and_the_canonical_form_are_one_fault(mapping):
    fault = parse_fault(mapping)
    words = [f"{key.upper()}={shlex.quote(text)}" for key, text in mapping.items() if key != "kind"]
    assert parse_fault("  ".join([mapping["kind"].title(), *reversed(words)])) == fault
    assert parse_fault(fault.canonical()) == fault
    assert fault.values.keys() == mapping.keys() - {"kind"}


@given(st.lists(st.sampled_from([*KINDS, *VALUES, *" =,'\"-.19e\0٣"]) | st.text(max_size=3)))
def test_any_text_is_a_fault_or_a_usage_error(pieces):
    with contextlib.suppress(UsageError):
        fault = parse_fault("".join(pieces))
        assert parse_fault(fault.canonical()) == fault


@given(st.sets(st.integers(0, 20) | st.integers(0, values.MAX_HOSTS - 1), min_size=1))
def test_ranks_and_hosts_are_read_as_pgsim_and_torch_print_them(numbers):
    for text in (named(numbers).partition(" ")[2], str(sorted(numbers))):
        for written in (text, shlex.quote(text)):
            fault = parse_fault(f"kill rank={written} host={written} step=3")
            assert fault.ranks == fault.hosts == tuple(sorted(numbers))


@given(
    st.sampled_from(OPS), st.sampled_from(["", "nccl:", "c10d::_", "OpType=", "dist."]), st.data()
)
def test_an_op_is_itself_in_any_case_and_with_any_underscores(op, prefix, data):
    letters = [data.draw(st.sampled_from([c, "" if c == "_" else c.upper()])) for c in op]
    assert parse_fault(f"hang rank=0 op={prefix}{''.join(letters)}").value("op") == op


@pytest.mark.parametrize(
    ("printed", "meant"),
    [
        ("op=_ALLGATHER_BASE", "op=all_gather_into_tensor"),
        ("op=nccl:_all_gather_base", "op=all_gather_into_tensor"),
        ("op=_REDUCE_SCATTER_BASE", "op=reduce_scatter_tensor"),
        ("op=ALLTOALL_BASE", "op=all_to_all_single"),
        ("op=nccl:all_reduce_barrier", "op=barrier"),
        ("op=RECVANYSOURCE", "op=recv"),
        ("signal=9", "signal=KILL"),
        ("signal=-11", "signal=SEGV"),
        ("signal=sigterm", "signal=TERM"),
    ],
)
def test_what_torch_prints_is_accepted(printed, meant):
    assert parse_fault(f"kill rank=0 {printed}").canonical() == f"kill rank=0 {meant}"


@pytest.mark.parametrize("space", ["\xa0", "\u202f", "\u3000"])
def test_a_pasted_space_reads_like_a_plain_one(space):
    fault = parse_fault(f"raise{space}rank=1{space}message='#a{space}b'")
    assert fault.canonical() == "raise rank=1 message='#a b'"


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("600", 600), ("600s", 600), ("10M", 600), ("200ms", 0.2), ("1h30m", 5400), (".5 s", 0.5)],
)
def test_durations(text, seconds):
    assert values.duration(text) == seconds


@pytest.mark.parametrize(
    ("spec", "parts"),
    [
        ("hnag rank=1", ["'hnag'", "hang, comm_error", "Did you mean hang?"]),
        ("hang rnak=1", ["'rnak'", "rank, host, op", "Did you mean rank?"]),
        ("hang rank=1 code=remote", ["hang has no key 'code'"]),
        ("hang step=3", ["rank is missing"]),
        ("hang rank=-1", ["rank is '-1'", "random or all"]),
        ("hang rank=1,", ["rank is '1,'"]),
        ("hang rank=1 step=0", ["step is '0'", "whole number from 1"]),
        ("hang rank=1 step=", ["step is ''"]),
        ("hang rank=1 step=2 step=3", ["step is given twice"]),
        ("hang rank=1 op=ALLREDUSE", ["op is 'ALLREDUSE'", "Did you mean all_reduce?"]),
        ("hang rank=1 op=COALESCED", ["op is 'COALESCED'", "all_reduce, all_reduce_coalesced"]),
        ("kill rank=1 signal=77", ["signal is '77'", "KILL, USR1"]),
        ("hang rank=1, step=3", ["rank is '1,'"]),
        ("hang rank=1 2", ["'2' is not key=value"]),
        *[
            (f"hang rank={text}", [f"rank is '{text}'", "0-2,5"])
            for text in ("3-1", "1-", "1-2-3", "0-1024", "[]", "[1")
        ],
        ("kill host=0-64", ["host is '0-64'", "0-3"]),
        ("comm_error rank=1 code=7", ["code is '7'", "remote, system, internal"]),
        ("hang rank = 1", ["'rank' is not key=value"]),
        ("hang rank='1", ["no closing quotation"]),
        ("hang rank=1 phase=fwd", ["phase is 'fwd'", "init, forward"]),
        ("hang rank=1 p=0", ["p is '0'", "above 0"]),
        ("hang rank=1 times=0", ["times is '0'", "or always"]),
        ("hang rank=1 call=a:b:c", ["call is 'a:b:c'", "module:"]),
        ("raise rank=1 message=two words", ["'words' is not key=value", "'two words'"]),
        ("exit rank=1 code=256", ["code is '256'", "0 to 255"]),
        ("link_down between=1,1", ["between is '1,1'", "two different hosts"]),
        ("host_down step=2", ["host is missing"]),
        ("device_error rank=1 for=1s", ["for needs code=lost"]),
        ("corrupt rank=1 in=gradient op=barrier", ["in=gradient acts in backward"]),
        ("", ["unknown kind ''"]),
        ({"rank": 1}, ["needs the key kind"]),
        ({"kind": "hang", "rank": 1, "step": None}, ["step is ''"]),
        ({"kind": "hang", "rank": True}, ["rank is 'True'"]),
        *[
            (f"hang rank=1 for={text}", [f"for is '{text}'", "200ms"])
            for text in ("0", "-1s", "inf", "1e3", "5x", "1m30", "999d")
        ],
    ],
)
def test_a_bad_fault_names_the_field_the_value_and_the_choices(spec, parts):
    with pytest.raises(UsageError) as error:
        parse_fault(spec)
    assert [part for part in parts if part not in str(error.value)] == []


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        (["kill host=2"], "it names host 2, but hosts is 2"),
        (["link_down between=0,3"], "--hosts 4"),
        (["kill rank=0 id=a", "kill rank=1 id=A"], "which another fault has too"),
        (["kill rank=0 id=first", "kill rank=1 after=frist"], "Did you mean first?"),
        (["kill rank=0 id=a after=a"], "after loops, so it can never fire: 'a after a'"),
        (["kill rank=0 after=a", "kill rank=0 id=a after=b", "kill rank=0 id=b after=a"], "loops"),
    ],
)
def test_faults_that_do_not_fit_their_plan_are_refused(faults, message):
    with pytest.raises(UsageError) as error:
        make_plan(faults, hosts=2)
    assert message in str(error.value)


CLEAN = "seed: 10\nfaults:\n  - hang rank=1,3 for=10m\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.upper(),
        "seed: 010\nhosts: 1\nfaults: [{kind: hang, rank: [3, 1], for: 600}]",
        json.dumps(
            {"seed": 10, "faults": [{"kind": "hang", "rank": "1,3", "for": 600.0}]}, indent="\t"
        ),
    ],
)
def test_every_way_to_save_a_plan_reads_the_same(plan_from, content):
    assert plan_from(content) == plan_from(CLEAN)


def test_a_resolved_plan_reads_back_to_the_same_bytes(plan_from):
    plan = make_plan(["kill rank=random step=3", "hang rank=all group='a b'"], seed=5).resolved(4)
    assert "random" not in plan.to_json()
    assert plan_from(plan.to_json()).to_json() == plan.to_json()


def test_the_seed_alone_decides_a_random_rank():
    def ranks():
        plans = (make_plan("kill rank=random", seed=seed).resolved(4) for seed in range(40))
        return [plan.faults[0].ranks for plan in plans]

    assert ranks() == ranks()
    assert set(ranks()) == {(0,), (1,), (2,), (3,)}


def test_options_add_to_the_file_and_override_its_seed(plan_from):
    plan = plan_from(CLEAN, faults=["kill rank=0"], seed=0)
    assert (plan.seed, [fault.kind.name for fault in plan.faults]) == (0, ["hang", "kill"])


ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 30)}]\n" for n in range(1, 6)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it holds nothing"),
        ("- hang rank=1", "expected a mapping"),
        ("fault: []", "Did you mean faults?"),
        ("faults: hang rank=1", "expected a list"),
        ("faults: [[hang]]", "expected text"),
        ("faults: []\nfaults: []", "'faults' is given twice"),
        ('{"seed": 1, "seed": 2}', "'seed' is given twice"),
        ("faults: [", "line 1, column 10"),
        ("seed:\N{NO-BREAK SPACE}7\nfaults: []", "line 1 has a no-break space"),
        ("seed: x", "seed is 'x'"),
        ("hosts: 0", "hosts is '0'"),
        ("format: 2\nnews: 1", "from a newer pgsim"),
        (b"\x80\x81", "save the file as UTF-8"),
        ("a: &a [*a]", "nested more than"),
        pytest.param("[" * 100_000, "nested more than", id="deep"),
        pytest.param("#" * 300_000, "larger than 256 KiB", id="large"),
        pytest.param(ALIAS_BOMB, "more than 50000 values", id="aliases"),
    ],
)
def test_a_bad_plan_is_refused_with_the_reason(plan_from, content, message):
    with pytest.raises(UsageError, match=r"in the plan .*plan\.yaml") as error:
        plan_from(content)
    assert message in str(error.value)


def test_the_example_plan_is_valid():
    assert len(make_plan(path=ROOT / "examples" / "plan.yaml").faults) == 2


def test_the_reference_page_follows_the_catalogue():
    page = (ROOT / "docs" / "faults.md").read_text()
    for table in tables():
        assert as_markdown(table) in page
    assert [op for op in OPS if f"`{op}`" not in page] == []


def test_only_the_catalogue_and_the_effects_know_a_kind_by_name():
    sources = [*ROOT.glob("pgsim/**/*.py"), *ROOT.glob("csrc/**/*.cpp"), *ROOT.glob("csrc/**/*.h")]
    asks_for_a_name = re.compile(r"""(kind\.name|\["kind"\]) *(==|!=|in) *[("_]""")
    assert [source.name for source in sources if asks_for_a_name.search(source.read_text())] == []
