"""report.html in a real browser: Chromium, from PATH or $PGSIM_BROWSER."""

import dataclasses
import os
import shutil

import pytest
from histories import Story

from pgsim.job.secrets import Secrets
from pgsim.views import write_views

pytestmark = pytest.mark.slow
PIXEL = """([x, y]) => [...timeline.canvas.getContext("2d").getImageData(x, y, 1, 1).data]"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    names = [os.environ.get("PGSIM_BROWSER", "chromium"), "chromium-browser", "google-chrome"]
    program = next(filter(None, map(shutil.which, names)), None)
    assert program, "no browser. Fix: sudo apt-get install chromium, or set PGSIM_BROWSER"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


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
        "40 + (lane + 0.5) * timeline.laneHeight]",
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
        return int(paper[4:].split(",")[0]) > 128, page.evaluate(PIXEL, [75, 43])[0] > 128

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
