"""What can be told of the page without a browser. `make page-test` opens it in one."""

import base64
import hashlib
import json
from collections import defaultdict
from html.parser import HTMLParser

import pytest

from pyscheduler.offline.replay.report.charts import POINTS
from pyscheduler.offline.replay.report.page import render_page
from pyscheduler.offline.replay.report.summary import summarize
from pyscheduler.telemetry.logs import printable
from tests.support.replay_results import (
    HOSTILE,
    HOUR,
    backfilled,
    hostile,
    in_order,
    ran,
    result,
    scattered,
    stuck,
)


class Page(HTMLParser):
    def __init__(self, *results):
        super().__init__()
        self.attributes, self.texts, self._tag = defaultdict(list), defaultdict(list), ""
        self.source = render_page(summarize(*results))
        self.feed(self.source)
        figures, *self.scripts = self.texts["script"]
        self.charts = json.loads(figures, parse_constant=pytest.fail)

    def handle_starttag(self, tag, attrs):
        self._tag = tag
        self.attributes[tag].append(dict(attrs))

    def handle_endtag(self, tag):
        self._tag = ""

    def handle_data(self, data):
        self.texts[self._tag].append(data)

    def series(self, chart):
        return {trace["name"]: trace["y"] for trace in self.charts[chart]["data"]}


def test_it_refers_to_nothing_else_and_its_policy_allows_only_its_own_scripts():
    page = Page(in_order())

    attributes = [each for tag in page.attributes.values() for each in tag]
    assert {each.get("src") or each.get("href") for each in attributes} == {None, "data:,"}
    [policy] = [each["content"] for each in attributes if "http-equiv" in each]
    digests = (hashlib.sha256(script.encode()).digest() for script in page.scripts)
    hashes = " ".join(f"'sha256-{base64.b64encode(each).decode()}'" for each in digests)
    assert policy.startswith(f"default-src 'none'; script-src {hashes};")


def test_both_sides_are_drawn_on_the_same_axes():
    page = Page(in_order(), backfilled())

    def hourly(chart, queue):
        return page.series(chart)[queue][: POINTS : POINTS // 10]

    assert hourly("use-0", "vision") == [4, 4, 4, 4, 0, 0, 0, 0, 2, 2]
    assert hourly("use-1", "vision") == [4, 4, 6, 6, 0, 0, 0, 0, 0, 0]
    assert hourly("backlog-0", "speech") == [0, 1, 1, 1, 0, 0, 0, 0, 0, 0]
    assert page.charts["use-0"]["layout"] == page.charts["use-1"]["layout"]
    assert page.charts["backlog-0"]["layout"] == page.charts["backlog-1"]["layout"]
    assert page.series("waits-0") == {
        "fifo.yaml": [1, 0, 0, 0, 0, 0, 1, 1],
        "backfill.yaml": [2, 0, 0, 0, 0, 0, 1, 0],
    }


def test_a_run_shorter_than_a_step_counts_for_its_share_of_it():
    jobs = ran("brief", 0, (10, 35), gpus=8), ran("last", 0, (100 * POINTS,) * 2)

    assert Page(result(*jobs)).series("use-0") == {"All jobs": [2] + [0] * POINTS}


def test_many_jobs_and_queues_give_a_page_of_bounded_size_that_loses_no_use():
    played = scattered(5000, queues=200)
    report, page = summarize(played), Page(played)

    use = page.series("use-0")
    largest = sorted(report.by_queue, key=lambda group: -group.used_hours)[:7]
    assert list(use) == [*(group.name for group in largest), "193 others"]
    step = (report.end - report.start) / POINTS / HOUR
    drawn = sum(sum(means[:POINTS]) for means in use.values()) * step
    assert drawn == pytest.approx(report.overall.used_hours, rel=0.001)
    assert len(page.source) - sum(map(len, page.scripts)) < 70_000


def test_names_stay_text():
    page = Page(hostile(), hostile())

    assert len(page.scripts) == 2
    assert not page.attributes.keys() & {"a", "b", "br", "img", "extra"}
    for name in map(printable, HOSTILE):
        for tag, prefix in (("span", ""), ("th", ""), ("dt", ""), ("dd", "why "), ("p", "note ")):
            assert prefix + name in page.texts[tag]
    assert not any("<" in name.replace("<br>", "") for name in page.series("use-0"))


@pytest.mark.parametrize("job", [stuck("huge"), ran("instant", 5, (5, 5))])
def test_a_replay_in_which_no_time_passed_has_empty_charts(job):
    page = Page(result(job, gpus=0))

    assert page.series("use-0") == page.series("backlog-0") == {"All jobs": [0] * (POINTS + 1)}
    assert ("Never finished" in page.texts["h2"]) == bool(job.problem)
