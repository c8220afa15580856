"""report.html in a real browser: Chromium, from PATH or $PGSIM_BROWSER."""

import dataclasses
import os
import shutil

import pytest
from conftest import JOBS
from histories import Story

import pgsim
from pgsim.base.secrets import Secrets
from pgsim.report.views import write_views

pytestmark = pytest.mark.slow
PIXEL = """[...timeline.canvas.getContext("2d")
    .getImageData(LABEL_WIDTH + 1, timeline.axis.height + 3, 1, 1).data]"""
LABELS = """timeline.axis.labels(timeline.canvas.getContext("2d"))"""
MARKS = "data.marks.map(([time]) => [time, timeline.xAt(time)])"
PHONE = {"viewport": {"width": 420, "height": 800}, "has_touch": True}
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    names = [os.environ.get("PGSIM_BROWSER", "chromium"), "chromium-browser", "google-chrome"]
    program = next(filter(None, map(shutil.which, names)), None)
    assert program, "no browser. Fix: sudo apt-get install chromium, or set PGSIM_BROWSER"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture(scope="module")
def progress_run(tmp_path_factory):
    return pgsim.run([JOBS / "progress.py"], world_size=2, out=tmp_path_factory.mktemp("progress"))


@pytest.fixture
def show(browser):
    problems = []

    def open_page(run, **options):
        page, address = browser.new_page(**options), (run.folder / "report.html").as_uri()
        page.on("pageerror", problems.append)
        page.on(
            "console", lambda message: message.type == "error" and problems.append(message.text)
        )
        page.on("request", lambda request: request.url != address and problems.append(request.url))
        page.goto(address)
        settle(page)
        return page

    yield open_page
    assert not problems


def settle(page):
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def hover(page, lane, seconds):
    x, y = page.evaluate(
        "([lane, time]) => [timeline.x(timeline.scale.place(time)), "
        "timeline.axis.height + (lane + 0.5) * timeline.laneHeight]",
        [lane, seconds],
    )
    page.hover("#timeline", position={"x": x, "y": y})
    return page.inner_text("#tip")


def test_markup_stays_text_in_the_verdict_the_timeline_and_the_logs(show, markup_run):
    page = show(markup_run)
    markup = "</script></pre><img src=x onerror="
    assert markup in page.inner_text("#verdict") and markup in page.inner_text("#log")
    assert "kill rank=1" in hover(page, 1, markup_run.faults[0].firings[0].seconds)
    assert markup in hover(page, 1, page.evaluate("timeline.lanes[1].start[1]"))
    page.select_option("#log-source", label="rank 1, attempt 2")
    assert markup in page.inner_text("#log")
    page.fill("#log-filter", "LIBC")
    assert page.inner_text("#log") == "libc: rank 1 says 2"
    assert page.locator("img, marquee").count() == 0 and page.title() == "pgsim: the job failed"


def test_the_page_and_its_timeline_follow_light_and_dark(show, markup_run):
    def brightness(page):
        settle(page)
        paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(paper[4:].split(",")[0]) > 128, page.evaluate(PIXEL)[0] > 128

    assert brightness(show(markup_run, color_scheme="light")) == (True, True)
    page = show(markup_run, color_scheme="dark", viewport={"width": 380, "height": 700})
    assert brightness(page) == (False, False)
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    page.click("#theme")
    assert brightness(page) == (True, True)


def test_one_call_can_be_found_among_10000_on_each_of_64_ranks(show, markup_run, tmp_path):
    story = Story(64)
    for _ in range(10_000):
        story.call(ended=story.now + 0.0005)
    write_views(
        dataclasses.replace(markup_run, folder=tmp_path, faults=[]), story.history, Secrets()
    )
    assert (tmp_path / "report.html").stat().st_size < 12 << 20
    page = show(dataclasses.replace(markup_run, folder=tmp_path))
    assert "zoom in" in hover(page, 63, 6)
    for _ in range(8):
        page.click("#zoom-in")
    settle(page)
    middle = page.evaluate("timeline.scale.time(timeline.left + timeline.span / 2)")
    call = story.members[63].calls[round((middle - 1) * 1000)]
    tip = hover(page, 63, call.issued + 0.00025)
    assert tip.count("rank 63 called all_reduce") == 1 and f"SeqNum={call.seq})" in tip


def test_real_progress_bars_leave_their_last_frame_and_torchs_message(show, progress_run):
    page = show(progress_run)
    for source in ("the whole job", "rank 0"):
        page.select_option("#log-source", label=source)
        log = page.inner_text("#log")
        # tqdm draws its bar anew after each of torch's messages.
        assert log.count("loading") == log.count("sharding") == 1 and log.count("training:") < 9
        assert "200/300" in log and "Watchdog caught collective operation timeout" in log
        assert "warm see the guide\n" in log and "\nready\n" in log
    assert page.inner_text("#log .red.bold") == "warm"


def test_a_key_goes_to_the_failure_and_the_arrows_read_the_calls(show, progress_run):
    page = show(progress_run)
    page.keyboard.press("f")
    assert "rank 1 called all_reduce (default_pg, SeqNum=200)" in page.inner_text("#detail")
    page.keyboard.press("ArrowUp")
    page.keyboard.press("End")
    assert page.inner_text("#detail").startswith(f"{progress_run.ranks[0].ended_seconds:.3f} s")
    page.keyboard.press("Home")
    page.keyboard.press("ArrowRight")
    assert "rank 0 called init_process_group" in page.inner_text("#detail")


def test_a_tap_goes_to_the_failure_or_reads_a_call(show, markup_run, progress_run):
    page = show(markup_run, **PHONE)
    page.tap("#to-failure")
    assert "kill rank=1" in page.inner_text("#detail")
    assert page.evaluate("byId('detail').getBoundingClientRect().bottom <= innerHeight + 1")
    page = show(progress_run, **PHONE)
    x, y = page.evaluate("[timeline.xAt(300), timeline.axis.height + 10]")
    page.tap("#timeline", position={"x": x, "y": y})
    assert "SeqNum=201" in page.inner_text("#detail")
    page.tap("#previous")
    assert "SeqNum=200), completed" in page.inner_text("#detail")


@pytest.mark.parametrize("width", [420, 1200])
def test_no_label_of_the_axis_stands_over_a_mark_of_another_time(show, progress_run, width):
    page = show(progress_run, viewport={"width": width, "height": 800})
    labels, marks = page.evaluate(LABELS), page.evaluate(MARKS)
    assert labels
    for label in labels:
        under = [time for time, x in marks if label["left"] - 1 <= x <= label["right"] + 1]
        assert all(abs(time - float(label["text"][:-2])) < 5 for time in under), label


def test_a_filter_keeps_the_note_of_a_cut_and_back_keeps_the_log(show, markup_run, tmp_path):
    (tmp_path / "output.log").write_text("".join(f"line {n}\n" for n in range(300_000)))
    run = dataclasses.replace(markup_run, folder=tmp_path, faults=[], ranks=[])
    write_views(run, Story(0).history, Secrets())
    page = show(run)
    assert "No process took a rank" in page.inner_text("#timeline-section")
    page.fill("#log-filter", "line 150000")
    assert page.inner_text("#log").startswith("[... the middle of these")
    assert page.inner_text("#log-count") == "0 lines match; what is left out was not searched"
    page.goto("about:blank")
    page.go_back()
    settle(page)
    assert ("line 0" in page.inner_text("#log")) == (page.input_value("#log-filter") == "")
