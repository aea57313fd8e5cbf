"""The page of a replay in Chromium. Only `make page-test` runs this."""

from datetime import UTC, datetime

import msgspec
import pytest
from playwright.sync_api import expect

from pyscheduler.offline.replay.report.page import render_page
from pyscheduler.offline.replay.report.summary import summarize
from pyscheduler.telemetry.logs import printable
from tests.page.browser import PATIENCE, chromium, load
from tests.support.replay_results import (
    HOSTILE,
    backfilled,
    hostile,
    in_order,
    on_one_node,
    ran,
    result,
    scattered,
    stuck,
)

pytestmark = pytest.mark.timeout(600)  # the first test may install the browser
expect.set_options(timeout=PATIENCE)

PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def tab(browser, tmp_path):
    """Opens the page of some results. It gives the tab and what the tab should not have done."""
    pages = []

    def open_tab(*results, **options):
        file, faults = tmp_path / "replay.html", []
        file.write_bytes(render_page(summarize(*results)).encode())
        page = browser.new_page(**{"viewport": {"width": 1200, "height": 1400}} | options)
        pages.append(page)
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("request", lambda sent: sent.url == file.as_uri() or faults.append(sent.url))
        load(page, file)
        return page, faults

    yield open_tab
    for page in pages:
        page.close()


@pytest.fixture
def show(tab):
    """As `tab`, and the test fails on any request and on anything in the console."""
    found = []

    def show(*results, **options):
        page, faults = tab(*results, **options)
        found.append(faults)
        return page

    yield show
    assert not any(found)


def plot(page, chart):
    return page.locator(f"#{chart} .nsewdrag")


def point_at(page, chart, share):
    plot(page, chart).scroll_into_view_if_needed()
    box = plot(page, chart).bounding_box()
    page.mouse.move(box["x"] + share * box["width"], box["y"] + box["height"] / 2)


def hover_lines(page, chart):
    return page.locator(f"#{chart} .hoverlayer .legendtext")


def extent(page, chart):
    """The width and the height of all that is filled, as shares of the plot's."""
    whole = plot(page, chart).bounding_box()
    # Zeros are drawn too, but with no height, so points just above the axis tell what is filled.
    filled = page.locator(f"#{chart}").evaluate(
        """(chart, { width, height }) => {
          const fills = [...chart.querySelectorAll(".js-fill")];
          const covers = (x, y) => fills.some((fill) => fill.isPointInFill({ x, y }));
          const columns = Array.from({ length: 100 }, (_, at) => ((at + 0.5) / 100) * width);
          const top = Math.min(...fills.map((fill) => fill.getBBox().y));
          return [columns.filter((x) => covers(x, height - 1)).length / 100, 1 - top / height];
        }""",
        whole,
    )
    return pytest.approx(filled, abs=0.02)


def ticks(page, chart, axis):
    return page.locator(f"#{chart} .{axis}tick text")


def cells(page, rows):
    return [row.locator("th, td").all_inner_texts() for row in page.locator(rows).all()]


def test_the_figures_and_the_charts_are_those_of_the_replay(show):
    page = show(in_order())

    expect(page.locator("h1")).to_have_text("Replay of 4 jobs on 8 GPUs (nvidia.com/gpu)")
    expect(page.locator(".cards dd")).to_have_text(
        ["3 of 4", "3.0 h", "5.7 h", "65.0%", "3.0 h", "0"]
    )
    expect(page.locator("#use .legend li")).to_have_text(["speech", "vision", "capacity"])
    assert cells(page, "#queues tbody tr") == [
        ["speech", "1 of 2", "3.0 h", "3.0 h", "3.0 h", "3.0 h", "0"],
        ["vision", "2", "3.0 h", "3.0 h", "5.7 h", "6.0 h", "0"],
    ]
    expect(page.locator("#unfinished dl")).to_have_text("hugeno node is large enough")
    expect(page.locator("#waits .bartext")).to_have_text(list("10000011"))
    point_at(page, "use-0", 0.2)
    expect(hover_lines(page, "use-0")).to_have_text(["vision : 4", "speech : 0"])
    point_at(page, "backlog-0", 0.3)
    expect(hover_lines(page, "backlog-0")).to_have_text(["vision : 1", "speech : 1"])


def test_a_full_cluster_reaches_the_line_of_capacity(show):
    page = show(in_order())

    line = page.locator("#use-0 .shapelayer path").last.bounding_box()
    top = min(fill.bounding_box()["y"] for fill in page.locator("#use-0 .js-fill").all())
    assert top == pytest.approx(line["y"], abs=3)


def test_two_configurations_are_side_by_side_on_the_same_axes(show):
    page = show(in_order(), backfilled())

    expect(page.locator("#use h3")).to_have_text(["fifo.yaml", "backfill.yaml"])
    assert ["Mean wait", "3.0 h", "1.0 h"] in cells(page, "#overall tbody tr")
    expect(page.locator("#waits .bartext")).to_have_text([*"10000011", *"20000010"])
    for name in ("use", "backlog"):
        left, right = (plot(page, f"{name}-{side}").bounding_box() for side in (0, 1))
        assert left["y"] == right["y"]
        assert left["x"] + left["width"] < right["x"]
        for axis in "xy":
            labels = ticks(page, f"{name}-0", axis).all_text_contents()
            assert len(labels) > 1
            expect(ticks(page, f"{name}-1", axis)).to_have_text(labels)
    # Backfill ends after 8 of the 10 hours, and one job waits for 3 hours, not up to two for 7.
    assert [extent(page, "use-0"), extent(page, "use-1")] == [[1, 0.94], [0.8, 0.94]]
    assert [extent(page, "backlog-0"), extent(page, "backlog-1")] == [[0.7, 0.94], [0.3, 0.47]]


def test_free_gpus_and_whole_nodes_are_drawn_over_time(show):
    page = show(on_one_node(in_order()), on_one_node(backfilled()))

    uses = [f"up to {size}" for size in (8, 6, 4, 2)]
    expect(page.locator("#free .legend li")).to_have_text(uses)
    point_at(page, "free-0", 0.9)
    lines = [f"{use} : {gpus}" for use, gpus in zip(uses, (0, 6, 0, 0), strict=True)]
    expect(hover_lines(page, "free-0")).to_have_text(lines[::-1])
    # Only backfill leaves the node free, in the last 2 of the 10 hours.
    assert extent(page, "whole-1") == [0.2, 0.94]
    assert ["Scattered GPUs, mean", "2.8", "1.5"] in cells(page, "#overall tbody tr")


def test_the_charts_over_time_zoom_in_and_out_together(show):
    page = show(in_order(), backfilled())
    whole = ticks(page, "use-0", "x").all_text_contents()

    point_at(page, "use-0", 0.38)
    page.mouse.down()
    point_at(page, "use-0", 0.62)
    page.mouse.up()
    expect(ticks(page, "backlog-1", "x")).to_have_text(["4 h", "4.5 h", "5 h", "5.5 h", "6 h"])

    plot(page, "backlog-1").dblclick(force=True, delay=20)
    for chart in ("use-0", "backlog-1"):
        expect(ticks(page, chart, "x")).to_have_text(whole)


def test_dates_are_those_of_the_trace_wherever_the_reader_is(show):
    dated = msgspec.structs.replace(in_order(), origin=datetime(2026, 3, 2, 9, tzinfo=UTC))
    page = show(dated, timezone_id="Asia/Tokyo")

    point_at(page, "use-0", 0.5)
    expect(page.locator("#use-0 .legendtitletext")).to_have_text("Mon Mar 2, 14:00:00")
    expect(page.locator("footer")).to_contain_text("dates are in UTC")


def test_names_stay_text(show):
    page = show(hostile(), hostile())
    names = [printable(name) for name in HOSTILE]

    assert page.title() == "Replay of 14 jobs on 8 GPUs (nvidia.com/gpu)"
    for place, prefix in [
        ("#use .legend .name", ""),
        ("#queues tbody th", ""),
        ("#unfinished dt", ""),
        ("#unfinished dd", "why "),
        ("footer p", "note "),
    ]:
        assert {prefix + name for name in names} <= set(page.locator(place).all_inner_texts())
    point_at(page, "use-0", 0.5)
    expect(hover_lines(page, "use-0")).to_have_count(len(names))
    assert set(hover_lines(page, "use-0").all_text_contents()) == {f"{n} : 1" for n in names}
    point_at(page, "waits-0", 0.3)
    expect(hover_lines(page, "waits-0")).to_have_text(
        [f"{names[0]} (first) : 6", f"{names[0]} (second) : 6"]
    )
    expect(page.locator("main").locator("a, b, br, img, script, extra")).to_have_count(0)


def test_the_policy_stops_a_script_that_is_not_the_pages_own(tab):
    page, faults = tab(in_order())

    with page.expect_console_message():
        page.evaluate("""() => {
          const script = document.createElement("script");
          script.textContent = "document.title = 'taken'";
          document.body.append(script);
        }""")

    assert page.title() != "taken"
    assert "Content Security Policy" in faults[0]


@pytest.mark.parametrize("results", [(in_order(), backfilled()), (hostile(), hostile())])
def test_it_fits_a_phone(show, results):
    page = show(*results, **PHONE)

    assert page.evaluate("document.documentElement.scrollWidth") == 375
    upper, lower = (plot(page, f"use-{side}").bounding_box() for side in (0, 1))
    assert upper["y"] + upper["height"] < lower["y"]
    assert upper["width"] > 250


@pytest.mark.parametrize(
    "played",
    [
        pytest.param(result(stuck("huge"), gpus=0), id="nothing ran"),
        pytest.param(result(ran("instant", 5, (5, 5))), id="no time passed"),
        pytest.param(scattered(20_000, queues=200), id="many jobs and queues"),
    ],
)
def test_every_chart_is_drawn(show, played):
    page = show(played)

    for chart in ("use-0", "backlog-0", "waits-0"):
        expect(ticks(page, chart, "x").first).to_be_visible()
        expect(ticks(page, chart, "y").first).to_have_text("0")
    assert "nan" not in page.locator("main").inner_text().lower()
