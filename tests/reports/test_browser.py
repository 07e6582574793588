"""Reports as people use them, in headless Chromium. Every test fails on a console error or a request."""

import shutil
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

import ksim
from tests import build as b
from tests.reports import large
from tests.reports.stories import HOSTILE, outage
from tests.studies.queues import queue

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
PHONE = {
    "viewport": {"width": 360, "height": 740},
    "color_scheme": "dark",
    "has_touch": True,
    "is_mobile": True,
}
PATIENCE = 90_000  # Milliseconds. It counts only on a machine that is very busy.

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium or Chrome on the PATH")
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])
        yield chromium
        chromium.close()


@pytest.fixture
def visit(browser, tmp_path):
    @contextmanager
    def visiting(source, **options):
        address, faults = ksim.report(source, out=tmp_path / "page.html").as_uri(), []
        with browser.new_context(offline=True, **options) as context:
            context.set_default_timeout(PATIENCE)
            page = context.new_page()
            for event in ("console", "pageerror", "dialog"):
                page.on(event, lambda fault: faults.append(str(fault)))
            page.on("request", lambda sent: sent.url.startswith((address, "data:")) or faults.append(sent))
            page.goto(address)
            if options.get("java_script_enabled", True):
                page.wait_for_selector("body[data-ready]")
            yield page
        assert faults == []

    with ExitStack() as stack:
        yield lambda source, **options: stack.enter_context(visiting(source, **options))


def point_in(page, selector, share):
    """Return the place that is this far along an element."""
    element = page.locator(selector).first
    element.evaluate("element => element.scrollIntoView({block: 'center'})")
    box = element.bounding_box()
    return box["x"] + share * box["width"], box["y"] + box["height"] / 2


def drag(page, selector, start, stop):
    page.mouse.move(*point_in(page, selector, start))
    page.mouse.down()
    page.mouse.move(*point_in(page, selector, stop), steps=3)
    page.mouse.up()


def ranges(page):
    return page.locator("#timeline .plot").evaluate_all("plots => plots.map(plot => plot.layout.xaxis.range)")


def column(table, index):
    return table.locator(f"tbody tr:visible td:nth-child({index})").all_inner_texts()


def test_with_a_mouse(visit):
    page = visit(outage())
    first, story = page.locator(".node", has_text="main-0"), page.locator("#story")

    # It opens in the middle of the outage, and the user's words are only words.
    expect(page.locator("h1")).to_have_text(HOSTILE)
    expect(page.locator("#picture .annotation-text").last).to_have_text(HOSTILE[:30])
    expect(page.locator("#clock")).to_have_text("12m")
    expect(first).to_contain_text("Failed, NotReady")
    expect(first).to_contain_text("100 / 0%")
    expect(page.locator("#queue")).to_contain_text("late has waited 9m. 0/2 nodes are available")

    drag(page, "#time", 0.6, 0.05)
    expect(page.locator("#queue-title")).to_have_text("Queue: empty")
    expect(first).not_to_contain_text("Failed")
    page.locator(".node", has_text="main-1").locator(".pod").click()
    expect(story).to_contain_text("2mTold to stop: Preempted by default/urgent.")
    story.get_by_role("button", name="default/urgent").click()
    expect(story).to_contain_text("Insufficient cpu")
    expect(story).to_contain_text("2m10sBound to main-1, after waiting 10s.")

    page.locator("#findings").get_by_role("link", name="Deployment/web").first.click()
    expect(story.locator(".nsewdrag")).to_be_attached()
    page.mouse.move(*point_in(page, "#curves .nsewdrag", 0.5))
    expect(page.locator("#curves .hoverlayer").first).to_contain_text("Pending: 1")
    drag(page, "#curves .nsewdrag", 0.25, 0.75)
    page.wait_for_function("() => document.querySelector('#story .plot').layout.xaxis.range[0] > 0")
    assert ranges(page) == [pytest.approx([300, 900], abs=10)] * 5
    page.wait_for_timeout(400)  # Within 300 ms of the drag it would be a double click, which zooms out.
    page.mouse.click(*point_in(page, "#curves .nsewdrag", 0.15))
    expect(page.locator("#clock")).to_contain_text("6m")

    page.get_by_text("Events played", exact=True).click()
    events = page.locator("details[open] .table")
    events.get_by_role("button", name="At", exact=True).click(click_count=2)
    assert column(events, 1) == ["10m", "3m", "2m"]
    page.get_by_text("Metrics", exact=True).click()
    metrics = page.locator("details[open] .table").last
    metrics.get_by_role("searchbox").fill("memory_req")
    assert column(metrics, 1) == ["memory_requested"]


def test_with_a_keyboard_on_a_dark_phone(visit):
    page = visit(outage(), **PHONE)

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    page.locator("#time").focus()
    press("Home", "ArrowRight")
    expect(page.locator("#clock")).to_have_text("2s")
    press("Tab", "Tab", "Enter")
    expect(page.locator("#clock")).to_have_text("2m")
    press("Tab", "Enter")
    assert ranges(page)[:4] == [[0, 600]] * 4
    press("Tab", "Tab", "m", "a", "i", "n", "-", "1")
    expect(page.locator(".node:visible")).to_have_count(1)
    press("Tab", "Tab", "Enter")
    expect(page.locator("#story-title")).to_have_text("Node/main-1")
    press("Tab", "l", "a", "t", "e", "Enter")
    expect(page.locator("#story-title")).to_contain_text("late")

    page.locator("#details details").evaluate_all("all => all.forEach(details => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 24, 29)")


def test_the_findings_read_without_scripts(visit):
    page = visit(outage(), java_script_enabled=False)

    assert "Deployment/web was down for 4m from 10m" in page.locator("#verdict").inner_text()
    assert column(page.locator("#findings"), 2)[0] == "Deployment/web"
    assert not page.locator("#timeline").is_visible()


def test_a_large_run_opens_by_zone_and_pool(visit):
    page = visit(large.result(1500, 21_000))

    expect(page.locator(".group")).to_have_count(5 * 3)
    expect(page.locator(".node")).to_have_count(0)
    page.locator(".group summary").first.click()
    expect(page.locator(".node")).to_have_count(60)
    page.get_by_role("button", name="More of 100").click()
    expect(page.locator(".node")).to_have_count(100)
    expect(page.locator("#method")).to_contain_text("Counts are of all 21,000 pods.")


def test_a_sweep_draws_its_cases_by_their_names(visit):
    variants = {"today": [], HOSTILE: b.scenario(nodePools=[{"name": "main", "count": 3}])}
    page = visit(ksim.sweep(ksim.load(queue()), variants=variants, jobs=1))

    expect(page.locator("#picture .annotation-text")).to_have_text(["today 50s", f"{HOSTILE} 0s"])
