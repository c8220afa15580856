"""What report.html and trace.json hold. test_report_page.py opens the page in a browser."""

import dataclasses
import html
import io
import json
import re

import pytest
from histories import Story
from hypothesis import given
from hypothesis import strategies as st

from pgsim.base.secrets import Secrets
from pgsim.diagnosis.findings import Diagnosis, Finding, RankCall
from pgsim.record.processes import RankException
from pgsim.report.stored import open_stored
from pgsim.report.stuck import StuckRank, describe_wait
from pgsim.report.summary import warnings_of
from pgsim.report.views import timeline as timelines
from pgsim.report.views import write_views
from pgsim.report.views.logs import shortened
from pgsim.report.views.perfetto import trace_json
from pgsim.report.views.terminal import Piece, plain, render, text_of
from pgsim.report.views.timeline import make_timeline

TOKEN = "Zq81Xw73Vu65Ts"
SECRETS = Secrets((TOKEN,))
ALARM = "[rank0]:[E101 00:00:00 ProcessGroupNCCL.cpp:1] Watchdog caught a timeout"
CODES = st.sampled_from([*"\x1b\x1b[]?;:\r\n\b\x07\x9b\\(019ABCDGHJKm $²é\udcff", "\x1b[", "38;5"])


@pytest.fixture
def views(markup_run, tmp_path):
    def write(story, **changes):
        run = dataclasses.replace(markup_run, **{"folder": tmp_path, "faults": [], **changes})
        write_views(run, story.history, SECRETS)
        page, trace = ((tmp_path / name).read_text() for name in ("report.html", "trace.json"))
        return run, html.unescape(page), json.loads(trace)["traceEvents"]

    return write


@pytest.mark.parametrize(
    ("written", "seen"),
    [
        ("\r 10%|#  |\r100%|###|\ndone", "100%|###|\ndone"),
        ("long line\rshort\x1b[K\r\nab\bc", "short\nac"),
        ("outer 1\n\rinner 1\x1b[A\router 2\n\rinner 2", "outer 2\ninner 2"),
        ("\x1b[31mred\x1b(B\x1b[m \x1b[4:3mcurly\x1b[?25h", "red curly"),
        ("\x1b]8;id=1;https://example.com\x1b\\link\x1b]8;;\x1b\\ \x1b]0;title\x07", "link "),
        ("\x1b]8;;http... at a.py\n\x1b[3... at b.py", ";http... at a.py\n... at b.py"),
        ("before\n\x1b[2J\x1b[Hafter", "before\nafter"),
        (f"frame 1{ALARM}\n\r\x1b[2K\x1b[1A\x1b[2Kframe 2", f"frame 1{ALARM}\nframe 2\n"),
    ],
)
def test_text_is_shown_as_a_terminal_leaves_it(written, seen):
    assert plain(written, Secrets()) == seen


def test_the_basic_colours_are_kept():
    (line,) = render("a\x1b[1;31mb\x1b[38;5;32mc\x1b[0md", Secrets())
    assert line == [Piece("a", ""), Piece("b", "red bold"), Piece("c", "bold"), Piece("d", "")]


@given(st.lists(CODES, max_size=60).map("".join))
def test_no_codes_fail_show_or_swallow_the_lines_after_them(codes):
    shown = plain(f"{codes}\n\rthe end", Secrets())
    assert "the end" in shown and shown.replace("\n", "").isprintable()


@given(st.integers(40, 400), st.integers(1, 300), st.sampled_from(["", "\n", "\r", "\x1b[0m"]))
def test_a_cut_is_noted_and_splits_no_character_or_secret(most, count, between):
    text = f"é{TOKEN}語{between}" * count
    lines = shortened(io.BytesIO(text.encode()), most, SECRETS)
    kept = "".join(text_of(line) for line in lines if "left out" not in text_of(line))
    assert set(kept) <= set("é*語") and len(kept) <= most
    if len(kept) == len("".join(map(text_of, lines))):
        assert kept == plain(text, SECRETS).replace("\n", "")


def test_the_supervisors_own_cut_is_a_note_too():
    note = "[pgsim: 9 bytes of output are left out here]"
    assert shortened(io.BytesIO(f"a\n{note}".encode()), 99, SECRETS) == ["a", [Piece(note, "note")]]


def test_no_secret_code_or_stray_byte_reaches_either_view(views, markup_run, tmp_path):
    coloured = f"{TOKEN[:7]}\x1b[1m{TOKEN[7:]}"
    text = f"{'x' * 108}{coloured} {'y' * 70}{TOKEN} \udcff"
    (tmp_path / "output.log").write_bytes(f"{coloured}\n{TOKEN}\rabc\n".encode() + b"\xff")
    story = Story(2)
    story.call(group=dataclasses.replace(story.world, label=text))
    story.happen(0, "exception", text)
    story.happen(1, "a kind of tomorrow", text)
    rank = dataclasses.replace(markup_run.ranks[0], exception=RankException(*[text] * 4))
    finding = Finding("absent", coloured, [0], 1, stack=[f"{text} in load_batch"])
    diagnosis = Diagnosis([0], coloured, "absent", [finding])
    changes = {"ranks": [rank], "command": ["train", f"it's {TOKEN}"], "cwd": text}
    _, page, events = views(story, diagnosis=diagnosis, **changes)
    assert "in load_batch" in page
    for view in (page, json.dumps(events)):
        assert "***" in view and not re.search(rf"{TOKEN[:4]}|{TOKEN[-4:]}|\[1m", view)


def test_the_page_has_the_terminals_warnings_and_says_where_a_list_is_cut(views, markup_run):
    calls = [RankCall([rank], "all_reduce", "", 1, "", "") for rank in range(11)]
    stuck = [StuckRank(0, 1, 30, False, ""), StuckRank(1, 2, None, False, "")]
    run, page, _ = views(
        Story(2),
        outcome="hung",
        stuck=stuck,
        unsimulated=["cuLaunchKernel"],
        errors=["the log is full"],
        options={**markup_run.options, "expect": "completed"},
        diagnosis=Diagnosis(
            [], "they differ", "divergence", [Finding("divergence", "", [], 1, calls)]
        ),
    )
    said = [*warnings_of(run), *map(describe_wait, stuck)]
    assert len(said) >= 6 and all(line.strip().lower() in page.lower() for line in said)
    assert "and 3 more calls" in page


def test_each_process_starts_and_ends_once_and_when_the_report_says(markup_run):
    timeline = make_timeline(markup_run, open_stored(markup_run.folder).history)
    events = json.loads("".join(trace_json(timeline)))["traceEvents"]
    for kinds, field in (({"start", "restart"}, "started_seconds"), ({"end"}, "ended_seconds")):
        marked = [(e["pid"] - 1, e["ts"]) for e in events if e.get("cat") in kinds]
        reported = [(rank.rank, round(getattr(rank, field) * 1e6)) for rank in markup_run.ranks]
        assert sorted(marked) == sorted(reported)


def test_calls_that_never_returned_last_to_the_end_however_many(views):
    story = Story(2)
    story.call([0], until="issued", launched=False)
    story.call([0], until="issued", launched=False)
    for _ in range(20):
        story.block([1])
    story.now = 600
    _, _, events = views(story)
    first, second = (event for event in events if event["ph"] == "X" and event["pid"] == 1)
    assert (first["cat"], first["dur"], second["cat"]) == ("end not seen", 0, "unfinished")
    ends = [e["ts"] + e.get("dur", 0) for e in events if e["ph"] in "Xe" and e is not first]
    assert ends == [600_000_000] * 21


def test_both_views_say_what_a_long_job_leaves_out(views, monkeypatch):
    monkeypatch.setattr(timelines, "_MAX_CALLS", 10)
    story = Story(1)
    story.train(30)
    for _ in range(60):
        story.happen(0, "exception", "ValueError")
    _, page, events = views(story)
    (gap,) = (event for event in events if event.get("cat") == "gap")
    assert (gap["ts"], gap["dur"]) == (1_010_000, 40_000)
    for view in (page, json.dumps(events)):
        assert "calls from its middle are left out" in view and "10 more incidents" in view
