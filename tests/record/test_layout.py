"""C++ writes the record and Python reads it, so the two must agree on every name and byte."""

import dataclasses
import json
import struct
import subprocess
import typing

import pytest
from conftest import ROOT

from pgsim.base.errors import NewerFormatError
from pgsim.record import calls, events, file_header
from pgsim.record.counters import Count, create_counters, read_counters
from pgsim.record.folder import RunFolder
from pgsim.record.log import MAX_EVENT_LOG_BYTES
from pgsim.record.output import Piece, pieces_of

GROUP = calls.Group("0", "default_pg", (20, 21))
SITE = calls.Site("reduce", "float32", "train.py:1")


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = RunFolder(tmp_path_factory.mktemp("sample"))
    folder.job.mkdir()
    program, source = folder.path / "write", ROOT / "cpp_tests/write_sample_record.cpp"
    flags = ["-std=c++20", "-Wall", "-Wextra", "-Werror", f"-I{ROOT / 'csrc'}"]
    subprocess.run(["c++", *flags, source, "-o", program], check=True, timeout=120)
    folder.output.write_bytes(subprocess.check_output([program], cwd=folder.job, timeout=60))
    return folder


def read_calls(path):
    return calls.read_trace(path, {2: GROUP}, {3: calls.Caller(SITE)}, 0)


def test_each_event_has_the_same_fields_and_types(sample):
    lines = list(map(json.loads, sample.events.read_text().splitlines()))
    assert len(lines) > 20
    for line in lines:
        kind = events.KINDS[line.pop("event")]
        hints = typing.get_type_hints(kind)
        declared = {
            f.name: int if hints[f.name] in (int, bool) else str for f in dataclasses.fields(kind)
        }
        assert {name: type(value) for name, value in line.items()} == declared, kind


def test_names_and_limits_agree(sample):
    limit, whole_mark, *counters = sample.output.read_text().split()
    assert (int(limit), whole_mark) == (MAX_EVENT_LOG_BYTES, sample.whole_mark.name)
    assert {count for count in Count if count.value not in counters} == {Count.TRACES, Count.WORLD}


def test_counters_agree(sample, tmp_path):
    assert read_counters(sample.counters).by_name == {"steps/3": 4, "fired/0": 5}
    create_counters(tmp_path / "counters")
    assert (tmp_path / "counters").read_bytes()[:16] == sample.counters.read_bytes()[:16]


def test_output_agrees_even_if_two_threads_wrote_the_header(sample):
    assert list(pieces_of(sample.output_of(7))) == [Piece(1, b"a", True), Piece(2, b"b", False)]


def test_calls_agree(sample):
    trace = read_calls(sample.calls_of(0, 0))
    plain = calls.Call(
        *(GROUP, SITE, 7, 9e-9, 10e-9, 11e-9, 12e-9),
        peer=21,
        reduction="max",
        seq=5,
        count=6,
        steps=8,
        skipped=0.014,
        launched=False,
    )
    changes = [
        {"launched": True},
        {"failed": True},
        {"refused": True},
        {"gave_non_finite": True},
        {"fingerprint": 13},
        {"aborted": True},
        {"ended": None},
        {"connecting": True},
    ]
    expected = [{**dataclasses.asdict(plain), **change} for change in changes]
    assert list(map(dataclasses.asdict, trace.calls)) == expected
    assert trace.steps == [calls.Step(7, 9e-9, 6, None)]


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("counters", read_counters),
        ("output-7", lambda path: list(pieces_of(path))),
        ("calls-0-0", lambda path: list(map(dataclasses.asdict, read_calls(path).calls))),
    ],
)
def test_a_file_with_no_header_is_read_and_a_newer_one_refused(sample, tmp_path, name, read):
    data, copy = (sample.job / name).read_bytes(), tmp_path / name
    copy.write_bytes(data[16:])
    assert read(copy) == read(sample.job / name)
    copy.write_bytes(data[:8] + struct.pack("q", file_header.VERSION + 1) + data[16:])
    with pytest.raises(NewerFormatError, match="has version 3, from a newer pgsim"):
        read(copy)
