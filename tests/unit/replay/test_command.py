"""`pyscheduler replay`, from its arguments to its output."""

import io
import json
import sys
from contextlib import redirect_stderr
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from pyscheduler.cli import replay as cli
from pyscheduler.loader import load_plugins
from pyscheduler.model.versions import NEWEST, OLDEST
from pyscheduler.offline.manifests.skipped import kind_notes
from pyscheduler.offline.replay import player
from pyscheduler.offline.replay.timed_stage import TimedStage
from pyscheduler.offline.replay.traces.reader import read_trace
from pyscheduler.offline.world.kinds import by_type
from pyscheduler.offline.world.setup import Setup
from pyscheduler.offline.world.shipped import SHIPPED_PROFILE, like_the_shipped_profile
from pyscheduler.offline.world.virtual_time import VirtualTimeLoop
from pyscheduler.testing import make_node
from tests.support import devices
from tests.support.batch import GPU, gpu_pod
from tests.support.queues import QUEUE_LABEL, SHARING_PLUGINS, gpu_nodes, queue, sharing_config
from tests.support.replay_command import (
    DAY,
    HOUR,
    invoke,
    job,
    output_of,
    report_of,
    starts,
    write_jobs,
)
from tests.support.rules import priority_class
from tests.support.work import calls

ROOT = Path(__file__).parents[3]
SHIPPED_CONFIG = ROOT / "deploy/gpu/config.yaml"
SNAPSHOT = ROOT / "tests/unit/simulate/snapshot-0.1.json"
RUNTIME = "pyscheduler.io/expected-runtime"
GRACE, BACKOFF = 30, 10
MONDAY = datetime(2026, 3, 2, tzinfo=UTC)

# The node has room for "small" at once, and for "wide" only after "first".
OVERTAKING = [job("first", 0, HOUR, 4), job("wide", 60, HOUR, 8), job("small", 120, 2 * HOUR, 4)]
IN_ORDER = {"first": 0, "wide": HOUR, "small": 2 * HOUR}
OVERTAKEN = {"first": 0, "wide": 2 * HOUR + 120, "small": 120}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def replay(objects, jobs, *args):
    return report_of(objects, write_jobs(Path("jobs.csv"), jobs), *args)


def text_of(objects, jobs, *args):
    files = ["-f", write("cluster.json", objects), "--jobs", write_jobs(Path("jobs.csv"), jobs)]
    return " ".join(output_of(*files, *args).split())


def write(name, content):
    Path(name).write_text(json.dumps(content))
    return name


def config(plugins):
    kind = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    return write("config.json", kind | {"profiles": [{"schedulerName": "own", "plugins": plugins}]})


def by_name(report):
    return {each["name"]: each for each in report["jobs"]}


def about(expected):
    return pytest.approx(expected, abs=BACKOFF)


def at(seconds):
    return f"{MONDAY + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}"


# The output.


def test_the_json_has_each_job_in_the_files_order_and_the_figures():
    jobs = [job("second", 1600, "30m", 4, pods=2, queue="b"), job("first", 1000, "1h", queue="a")]
    report = replay(gpu_nodes(1), jobs)
    assert report["jobs"][0] == {
        "name": "second",
        "submitted": 1600,
        "started": 4600,
        "finished": 6400,
        "evictions": 0,
        "queue": "b",
        "pods": 2,
        "requests": {GPU: 8},
        "runs": [{"started": 4600, "ended": 6400, "evicted": False}],
        "problem": "",
    }
    assert (report["start"], report["end"], report["origin"]) == (1000, 6400, None)
    assert (report["profile"], report["mainResource"]) == (SHIPPED_PROFILE, GPU)
    assert (report["capacity"][GPU], report["utilisation"]) == (8, {GPU: 1})
    assert report["overall"]["waits"] == {"mean": 1500, "median": 1500, "p95": 2850, "worst": 3000}
    assert [(each["name"], each["usedHours"]) for each in report["byQueue"]] == [("a", 8), ("b", 4)]
    assert "The input has no Queues" in report["notes"][0]


def test_timestamps_count_from_the_first_of_them():
    jobs = [job("b", "2026-03-02T02:10:00+01:00", HOUR), job("a", at(HOUR), HOUR)]
    report = replay(gpu_nodes(1), jobs)
    assert report["origin"] == at(HOUR)
    times = [(each["submitted"], each["started"]) for each in report["jobs"]]
    assert times == [(600, HOUR), (0, 0)]


def test_the_text_has_the_waits_and_the_jobs_that_never_start():
    text = text_of(gpu_nodes(1), [job("a", 0, HOUR), job("b", 0, HOUR), job("huge", 0, HOUR, 9)])
    assert "Jobs finished 2 of 3" in text
    assert "Mean wait 30 min" in text
    assert "huge" in text.partition("Never finished")[2]


def test_html_is_one_page():
    page = text_of(gpu_nodes(1), [job("a", 0, HOUR, queue="vision")], "-o", "html")
    assert page.lower().startswith("<!doctype html>")
    assert "vision" in page


def test_html_without_the_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyscheduler.offline.replay.report.page", None)
    result = invoke("--example", "-o", "html")
    assert (result.exit_code, result.stdout) == (1, "")
    advice = "run `pip install '.[charts]'` in the checkout"  # no package is published
    assert advice in result.stderr
    assert advice in (ROOT / "docs/replay.md").read_text()


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "jobs", "is_shown"),
    [(Terminal, 4, True), (Terminal, 1, False), (io.StringIO, 4, False)],
)
def test_a_long_run_has_a_progress_bar_on_a_terminal(monkeypatch, capsys, stream, jobs, is_shown):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(player, "_JOBS_PER_REPORT", 2)
    monkeypatch.setattr(cli.offline, "configure_logs", lambda _: None)
    write_jobs(Path("jobs.csv"), [job("a", 0, HOUR)] * jobs)
    args = ["-f", write("cluster.json", gpu_nodes(1)), "--jobs", "jobs.csv", "-o", "json"]
    with redirect_stderr(stream()) as stderr:
        cli.replay.main(args, standalone_mode=False)
    assert ("Playing jobs" in stderr.getvalue()) == is_shown
    assert ("100%" in stderr.getvalue()) == is_shown
    assert '"mainResource"' in capsys.readouterr().out


# Evictions.


@pytest.mark.parametrize(("pods", "priority"), [(1, 100), (2, "urgent")])
def test_a_victim_takes_its_grace_period_and_then_starts_from_the_beginning(pods, priority):
    jobs = [job("low", 0, 2 * HOUR, pods=pods), job("high", HOUR, 600, priority=priority)]
    report = replay([*gpu_nodes(pods), priority_class("urgent", 100)], jobs)
    low, high = report["jobs"]
    assert low["runs"][0] == {"started": 0, "ended": HOUR + GRACE, "evicted": True}
    assert HOUR + GRACE <= high["started"] <= HOUR + GRACE + BACKOFF
    assert low["started"] == about(high["finished"])
    assert low["finished"] - low["started"] == 2 * HOUR
    assert (low["evictions"], len(low["runs"]), high["evictions"]) == (1, 2, 0)
    assert report["overall"]["lostHours"] == pytest.approx(8 * pods * (HOUR + GRACE) / HOUR)


def test_a_job_of_the_same_priority_waits():
    jobs = [job("a", 0, 2 * HOUR, priority=5), job("b", HOUR, 600, priority=5)]
    assert starts(replay(gpu_nodes(1), jobs)) == {"a": 0, "b": 2 * HOUR}


@pytest.mark.parametrize(("min_runtime", "evicted_at"), [("10m", HOUR), ("5h", 5 * HOUR)])
def test_a_guarantee_is_reclaimed_once_the_borrower_has_had_its_time(min_runtime, evicted_at):
    objects = [*gpu_nodes(1), queue("owner", 8), queue("guest", minRuntime=min_runtime)]
    jobs = [job("borrows", 0, DAY, queue="guest"), job("owns", HOUR, HOUR, queue="owner")]
    borrows, owns = replay(objects, jobs)["jobs"]
    assert evicted_at + GRACE <= owns["started"] <= evicted_at + GRACE + BACKOFF
    assert (borrows["evictions"], borrows["started"]) == (1, about(owns["finished"]))


def test_a_disruption_budget_holds_until_its_victim_runs_again():
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "low"},
        "spec": {"maxUnavailable": 1, "selector": {"matchLabels": {QUEUE_LABEL: "guest"}}},
    }
    objects = [*gpu_nodes(2), queue("owner", 16), queue("guest")]
    jobs = [
        *[job("borrows", 0, DAY, queue="guest")] * 2,
        job("first", HOUR, HOUR, queue="owner"),
        job("second", HOUR + 600, 600, queue="owner"),
        job("later", 5 * HOUR, HOUR, queue="owner"),
    ]
    without, held = starts(replay(objects, jobs)), starts(replay([*objects, budget], jobs))
    assert without["second"] == about(HOUR + 600 + GRACE)
    assert held["first"] == about(HOUR + GRACE)
    assert held["second"] == about(held["first"] + HOUR)
    assert held["later"] == about(5 * HOUR + GRACE)


# Configurations, and changes to the cluster.


def test_the_default_is_the_profile_that_deploy_gpu_installs():
    registry = load_plugins(())
    installed = Setup.load(SHIPPED_CONFIG, registry).configuration.profiles
    (ours,) = like_the_shipped_profile(registry, [SHIPPED_PROFILE], "").configuration.profiles
    assert ours == next(each for each in installed if each.scheduler_name == SHIPPED_PROFILE)


def test_of_several_profiles_the_one_with_queues_gets_the_jobs():
    objects = [*gpu_nodes(1), queue("default", dequeue="Strict")]
    report = replay(objects, OVERTAKING, "--config", SHIPPED_CONFIG)
    assert (report["profile"], starts(report)) == (SHIPPED_PROFILE, about(IN_ORDER))


def test_without_fair_share_queues_have_no_effect_and_a_note_says_so():
    objects = [*gpu_nodes(1), queue("team", limit=4, dequeue="Strict")]
    jobs = [each | {"queue": "team"} for each in OVERTAKING]
    report = replay(objects, jobs, "--config", config({}))
    assert starts(report) == about(OVERTAKEN)
    assert "Queues and run times have no effect, as own lacks FairShare." in report["notes"]


def test_without_coscheduling_a_gang_holds_a_node_while_it_waits_for_the_rest():
    jobs = [job("first", 0, HOUR), job("gang", 60, HOUR, pods=2), job("brief", 120, 60)]
    report = replay(gpu_nodes(2), jobs, "--config", config({}))
    assert starts(report) == about({"first": 0, "gang": HOUR, "brief": 2 * HOUR})
    assert any("own lacks Coscheduling" in note for note in report["notes"])


def test_gangs_that_block_each_other_for_good_are_reported():
    jobs = [
        job("first", 0, HOUR, priority="eager"),
        job("a", 60, HOUR, pods=2),
        job("b", 120, HOUR, pods=2, priority="eager"),
    ]
    eager = priority_class("eager", 1) | {"preemptionPolicy": "Never"}
    results = by_name(replay([*gpu_nodes(2), eager], jobs, "--config", config({})))
    for name in "ab":
        assert results[name]["started"] is None
        assert f"Insufficient {GPU}" in results[name]["problem"]


NIGHTS_ONLY = """
from pyscheduler.framework import Plugin, Status


class NightsOnly(Plugin):
    def pre_filter(self, state, pod):
        if 6 <= self.handle.clock.now().hour < 22:
            return Status.unschedulable("jobs start only at night")
"""


def test_a_plugin_of_ones_own_sees_the_traces_time_of_day():
    Path("plugins").mkdir()
    Path("plugins/nights_only.py").write_text(NIGHTS_ONLY)
    enabled = [*SHARING_PLUGINS["multiPoint"]["enabled"], {"name": "NightsOnly"}]
    plugins = {"multiPoint": SHARING_PLUGINS["multiPoint"] | {"enabled": enabled}}
    jobs = [job("early", at(5 * HOUR), 60), job("late", at(20 * HOUR), 60)]
    report = replay(gpu_nodes(1), jobs, "--config", config(plugins), "--plugin-dir", "plugins")
    assert starts(report)["early"] == 0
    assert 17 * HOUR <= starts(report)["late"] <= 17 * HOUR + 300 + BACKOFF


def test_compare_plays_the_jobs_again_with_another_configuration():
    objects = [*gpu_nodes(1), queue("default", dequeue="Strict")]
    report = replay(objects, OVERTAKING, "--compare", config({}))
    assert (starts(report), starts(report["compared"])) == (about(IN_ORDER), about(OVERTAKEN))
    assert (report["configuration"], report["compared"]["configuration"]) == (
        SHIPPED_PROFILE,
        "config.json",
    )


def test_compare_with_plays_them_again_with_changed_objects():
    objects = [*gpu_nodes(1), queue("default", dequeue="Strict")]
    greedy = write("greedy.json", queue("default", dequeue="Greedy"))
    report = replay(objects, OVERTAKING, "--compare-with", greedy)
    assert (starts(report), starts(report["compared"])) == (about(IN_ORDER), about(OVERTAKEN))
    assert report["compared"]["configuration"] == "pyscheduler-gpu (greedy.json applied)"


@pytest.mark.parametrize(
    ("args", "gpus", "expected"),
    [
        ([], 16, [0, 0, HOUR]),
        (["--add-nodes", "node-0=1"], 24, [0, 0, 0]),
        (["--drain", "node-1"], 8, [0, HOUR, 2 * HOUR]),
    ],
)
def test_nodes_are_added_or_drained_before_the_first_job(args, gpus, expected):
    report = replay(gpu_nodes(2), [job(name, 0, HOUR) for name in "abc"], *args)
    assert (report["capacity"][GPU], list(starts(report).values())) == (gpus, about(expected))


@pytest.mark.parametrize(("topology", "expected"), [("", 60), ("rack", HOUR)])
def test_a_gang_with_a_topology_waits_for_room_in_one_rack(topology, expected):
    nodes = [
        make_node(name, resources={GPU: 8}, labels={"rack": name[0]}) for name in ("a1", "a2", "b1")
    ]
    busy = gpu_pod("busy", 8, node="a1", annotations={RUNTIME: "1h"})
    jobs = [job("first", 0, 1, 1), job("gang", 60, HOUR, pods=2, topology=topology)]
    assert starts(replay([*nodes, busy], jobs))["gang"] == about(expected)


# Jobs that can never start.


@pytest.mark.parametrize(
    ("columns", "why"),
    [
        ({GPU: 9}, f"Insufficient {GPU}"),
        ({"pods": 3}, f"2 of 3 fit: 1 lacks {GPU}"),
        ({"pods": 2}, "limit"),
        ({"queue": "typo"}, "typo"),
        ({"priority": "typo"}, "PriorityClass"),
        ({GPU: 1, "pods": 2, "topology": "rack"}, "rack"),
    ],
    ids=["large pod", "large gang", "limit", "queue", "class", "topology"],
)
def test_a_job_that_can_never_start_is_reported_and_holds_up_no_one(columns, why):
    limit = 12 if why == "limit" else None
    objects = [*gpu_nodes(2), queue("default", limit=limit, dequeue="Strict")]
    report = replay(objects, [job("never", 0, HOUR) | columns, job("next", 60, HOUR)])
    assert starts(report) == {"never": None, "next": 60}
    assert why in by_name(report)["never"]["problem"]
    assert (report["overall"]["finished"], report["end"]) == (1, 60 + HOUR)


def test_fewer_and_more_nodes_are_shown_side_by_side():
    jobs = [job("one", 0, HOUR), job("two", 0, HOUR), job("three", 0, HOUR)]
    fewer = replay(gpu_nodes(2), jobs, "--compare-drain", "node-1")
    more = replay(gpu_nodes(2), jobs, "--compare-add-nodes", "node-0=1")["compared"]
    sides = fewer["compared"], fewer, more
    assert [(each["capacity"][GPU], starts(each)["three"]) for each in sides] == [
        (8, 2 * HOUR),
        (16, HOUR),
        (24, 0),
    ]


def test_devices_count_as_capacity_and_are_promised_through_their_release():
    served = [make_node("n"), devices.gpus("n", 8), devices.device_class(extendedResourceName=GPU)]
    jobs = [
        job("first", 0, HOUR, 6, expected=HOUR),
        job("wide", 10, HOUR, 8, expected=HOUR),
        job("long", 20, 5 * HOUR, 2, expected=5 * HOUR),
        job("short", 30, 600, 2, expected=600),
    ]
    report = replay(served, jobs)
    assert starts(report) == about({"first": 0, "wide": HOUR, "long": 2 * HOUR, "short": 30})
    assert report["capacity"][GPU] == 8


def test_a_node_that_is_tainted_against_every_job_is_no_capacity():
    dead = gpu_nodes(1, prefix="dead", taints=["node.kubernetes.io/unreachable:NoSchedule"])
    for_gpus = gpu_nodes(1, taints=[f"{GPU}:NoSchedule"])
    assert replay([*dead, *for_gpus], [job("only", 0, HOUR)])["capacity"][GPU] == 8


def test_a_job_that_would_end_after_centuries_is_reported():
    report = replay(gpu_nodes(1), [job(name, 0, "36000d") for name in ("one", "two")])
    assert "century" in by_name(report)["two"]["problem"]


# Pods as input.


@pytest.mark.parametrize("order", [1, -1])
def test_the_inputs_evicted_pods_are_noted_and_the_order_of_rows_does_not_matter(order):
    objects = [*gpu_nodes(2), gpu_pod("server", 8, node="node-0")]
    jobs = [job("urgent", 0, HOUR, pods=2, priority=9), job("pair", 2 * HOUR, HOUR, pods=2)]
    report = replay(objects, jobs[::order])
    assert starts(report) == {"urgent": about(GRACE), "pair": None}
    assert 0.99 < report["utilisation"][GPU] <= 1
    assert any("own pods were evicted 1 time," in note for note in report["notes"])


@pytest.mark.parametrize("submitted", [0, "2020-01-01 00:00"])
def test_a_snapshot_that_is_newer_than_the_trace_is_moved_to_its_start(submitted):
    running = gpu_pod("running", 8, node="node-0", annotations={RUNTIME: "3h"})
    running["status"] = {"phase": "Running", "startTime": at(0)}
    newest = gpu_pod("newest", 0, node="node-0")
    newest["metadata"]["creationTimestamp"] = at(HOUR)
    report = replay([*gpu_nodes(1), running, newest], [job("next", submitted, HOUR)])
    assert starts(report) == {"next": about(2 * HOUR)}
    assert (report["utilisation"][GPU], report["idleWhileWaiting"]["seconds"]) == (1, 0)


def test_a_pod_of_the_input_with_no_run_time_keeps_its_room():
    objects = [*gpu_nodes(1), gpu_pod("server", 6, node="node-0")]
    report = replay(objects, [job("small", 0, HOUR, 2), job("large", 0, HOUR, 4)])
    assert starts(report) == {"small": 0, "large": None}
    assert (report["capacity"][GPU], report["utilisation"][GPU]) == (8, 1)


@pytest.mark.parametrize(
    ("number", "staying", "waiting"),
    [
        (
            1,
            "1 pod of the input states no run time, so it never ends.",
            "1 pod of the input, default/waiting-0, is waiting when the first job comes. "
            "In a Strict queue, no job starts before it.",
        ),
        (
            2,
            "2 pods of the input state no run time, so they never end.",
            "2 pods of the input, such as default/waiting-0, are waiting when the first job comes. "
            "In a Strict queue, no job starts before them.",
        ),
    ],
)
def test_notes_count_the_inputs_pods_that_stay_and_that_wait(number, staying, waiting):
    pods = [gpu_pod(f"server-{n}", node="node-0") for n in range(number)]
    pods += [gpu_pod(f"waiting-{n}", 8, schedulerName=SHIPPED_PROFILE) for n in range(number)]
    assert {staying, waiting} <= set(replay([*gpu_nodes(1), *pods], [job("a", 0, 60, 1)])["notes"])


def test_no_kind_that_a_plain_snapshot_holds_is_reported_as_skipped():
    registry = load_plugins([])
    shipped = like_the_shipped_profile(registry, [SHIPPED_PROFILE], SHIPPED_PROFILE)
    metadata = {"name": "any", "uid": "of-a-snapshot"}
    for version in OLDEST, NEWEST:
        saved = by_type(Setup.load(None, registry).following(version).resources)
        objects = [{"apiVersion": api, "kind": kind, "metadata": metadata} for api, kind in saved]
        assert kind_notes(objects, by_type(shipped.following(version).resources)) == []
    report = replay(json.loads(SNAPSHOT.read_text()), [job("a", 0, 60, 0)])
    assert not any("Skipped" in note for note in report["notes"])


@pytest.mark.parametrize(
    "stated", [{"annotations": {RUNTIME: "3h"}}, {"activeDeadlineSeconds": 3 * HOUR}]
)
def test_a_pod_of_the_input_runs_for_the_rest_of_its_run_time(stated):
    running = gpu_pod("running", 8, node="node-0", **stated)
    running["status"] = {"phase": "Running", "startTime": at(0)}
    running["metadata"] |= {"uid": "of-a-snapshot", "creationTimestamp": at(0)}
    report = replay([*gpu_nodes(1), running], [job("next", at(HOUR), HOUR)])
    assert (starts(report), report["capacity"][GPU]) == ({"next": about(2 * HOUR)}, 8)


def test_a_waiting_pod_of_the_input_gets_its_turn():
    waiting = gpu_pod("waiting", 8, annotations={RUNTIME: "2h"}, schedulerName=SHIPPED_PROFILE)
    report = replay([*gpu_nodes(1), waiting], [job("next", 0, HOUR)])
    assert starts(report) == {"next": about(2 * HOUR)}


def finished_pod(name, created, started, ended, **fields):
    pod = gpu_pod(name, 8, node="long-gone", **fields)
    pod["metadata"]["creationTimestamp"] = at(created)
    state = {"terminated": {"exitCode": 0, "startedAt": at(started), "finishedAt": at(ended)}}
    statuses = [{"name": "main", "state": state}]
    return pod | {"status": {"phase": "Succeeded", "containerStatuses": statuses}}


def test_finished_pods_are_played_with_their_own_rules_and_grace_periods():
    nodes = [*gpu_nodes(1), *gpu_nodes(1, prefix="fast", labels={"model": "fast"})]
    fast = {"nodeSelector": {"model": "fast"}}
    pods = [
        finished_pod("low", 0, DAY, DAY + HOUR, terminationGracePeriodSeconds=300, **fast),
        finished_pod("high", 600, 600, 700, priority=10, **fast),
    ]
    report = report_of(nodes, write("pods.json", {"kind": "List", "items": pods}))
    times = {each["name"]: (each["started"], each["finished"]) for each in report["jobs"]}
    assert times == {"default/high": about((900, 1000)), "default/low": about((1000, 1000 + HOUR))}
    assert report["origin"] == at(0)


# What it costs.


@pytest.fixture
def work(monkeypatch):
    """Replays jobs, which must all finish, and counts scheduling attempts and the loop's turns."""
    counted = {
        "attempts": calls(monkeypatch, TimedStage, "_count_attempt"),
        "turns": calls(monkeypatch, VirtualTimeLoop, "_run_once"),
    }

    def work(objects, jobs):
        for each in counted.values():
            each.clear()
        assert replay(objects, jobs)["overall"]["finished"] == len(jobs)
        return {name: len(each) for name, each in counted.items()}

    return work


def test_ten_years_between_two_jobs_cost_no_more_than_a_day(work):
    day, decade = (
        work(gpu_nodes(1), [job("a", 0, HOUR), job("b", gap, HOUR)]) for gap in (DAY, 3650 * DAY)
    )
    assert 0 < decade["attempts"] <= day["attempts"]
    assert decade["turns"] <= 1.1 * day["turns"] + 3650  # asyncio sleeps for a day at most


@pytest.mark.parametrize("is_stated", [True, False])
@pytest.mark.parametrize("dequeue", ["Strict", "Greedy", "Backfill"])
def test_a_wait_of_a_month_costs_no_more_than_one_of_a_day(work, dequeue, is_stated):
    def waiting_for(seconds):
        first = job("a", 0, seconds, expected=seconds if is_stated else "")
        objects = [*gpu_nodes(1), queue("default", dequeue=dequeue)]
        return work(objects, [first, job("lone", 60, HOUR), job("gang", 120, HOUR, 4, pods=2)])

    day, month = waiting_for(DAY), waiting_for(30 * DAY)
    assert 0 < month["attempts"] <= day["attempts"]
    assert month["turns"] <= 1.1 * day["turns"] + 30


@pytest.mark.parametrize("dequeue", ["Strict", "Greedy", "Backfill"])
def test_the_attempts_for_each_job_do_not_grow_with_the_backlog(work, dequeue):
    def attempts_for_each_of(number):
        shapes = [{GPU: 2}, {GPU: 8}, {GPU: 4}, {GPU: 4, "pods": 3}] * (number // 4)
        jobs = [
            job("j", index, HOUR + 61 * index, expected=HOUR + 61 * index) | shape
            for index, shape in enumerate(shapes)
        ]
        return work([*gpu_nodes(2), queue("default", dequeue=dequeue)], jobs)["attempts"] / number

    assert 1 <= attempts_for_each_of(48) <= 1.25 * attempts_for_each_of(16)


# The example, and mistakes.


@pytest.mark.parametrize("args", [{}, {"usageHalfLife": "24h", "evictOverrunsAfter": "5m"}])
def test_the_example_plays_to_its_end_in_a_few_attempts_for_each_job(args, monkeypatch):
    trace, attempts = read_trace(cli.EXAMPLE_JOBS), []

    def count(_stage, decision):
        attempts.append(decision)
        assert len(attempts) < 10 * len(trace.jobs), "some job is woken in a loop"

    monkeypatch.setattr(TimedStage, "_count_attempt", count)
    kind = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    flags = ["--config", write("config.json", kind | sharing_config(**args))] if args else []
    report = json.loads(output_of("--example", "-o", "json", *flags))
    assert (report["overall"]["finished"], report["notes"]) == (len(trace.jobs), [])
    assert len(attempts) > len(trace.jobs)


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        ("--jobs jobs.csv", 2, "give the cluster with -f, --from-cluster or --example"),
        ("-f cluster.json", 2, "give the jobs with --jobs"),
        ("-f - --jobs -", 2, "only one file can come from standard input"),
        ("--example --jobs - --compare-with -", 2, "only one file can come from standard input"),
        ("--example --add-nodes gpu-a1", 2, "write NODE=COUNT"),
        ("--example --context other", 2, "go with --from-cluster"),
        ("--example -o yaml", 2, "'yaml' is not one of"),
        ("--example --jobs missing.csv", 1, "missing.csv"),
        ("--example --jobs bad.csv", 1, "bad.csv:3"),
        ("--example --config missing.yaml", 1, "missing.yaml"),
        ("--example --compare-with missing.yaml", 1, "missing.yaml"),
        ("-f cluster.json --jobs jobs.csv --drain nowhere", 1, "nowhere"),
        ("-f cluster.json --jobs jobs.csv --add-nodes nowhere=1", 1, "nowhere"),
    ],
)
def test_a_mistake_gets_a_message(args, status, message):
    write("cluster.json", gpu_nodes(1))
    write_jobs(Path("jobs.csv"), OVERTAKING)
    write_jobs(Path("bad.csv"), [job("a", 0, HOUR), job("b", 0, "soon")])
    result = invoke(*args.split())
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr
