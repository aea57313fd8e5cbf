"""`pyscheduler replay`, from its arguments to its output."""

import io
import json
import sys
from contextlib import redirect_stderr
from pathlib import Path

import pytest

from pyscheduler.cli import replay as cli
from pyscheduler.loader import load_plugins
from pyscheduler.offline.replay import player
from pyscheduler.offline.replay.timed_stage import TimedStage
from pyscheduler.offline.replay.traces.reader import read_trace
from pyscheduler.offline.world.setup import Setup
from pyscheduler.offline.world.shipped import SHIPPED_PROFILE, like_the_shipped_profile
from pyscheduler.testing import make_node
from tests.support import devices
from tests.support.batch import GPU, gpu_pod
from tests.support.queues import QUEUE_LABEL, SHARING_PLUGINS, gpu_nodes, queue, sharing_config
from tests.support.replay_command import (
    BACKOFF,
    DAY,
    GRACE,
    HOUR,
    RUNTIME,
    about,
    at,
    invoke,
    job,
    output_of,
    replay,
    starts,
    write,
    write_jobs,
)
from tests.support.rules import priority_class

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


ROOT = Path(__file__).parents[3]
SHIPPED_CONFIG = ROOT / "deploy/gpu/config.yaml"

# The node has room for "small" at once, and for "wide" only after "first".
OVERTAKING = [job("first", 0, HOUR, 4), job("wide", 60, HOUR, 8), job("small", 120, 2 * HOUR, 4)]
IN_ORDER = {"first": 0, "wide": HOUR, "small": 2 * HOUR}
OVERTAKEN = {"first": 0, "wide": 2 * HOUR + 120, "small": 120}


def text_of(objects, jobs, *args):
    files = ["-f", write("cluster.json", objects), "--jobs", write_jobs(Path("jobs.csv"), jobs)]
    return " ".join(output_of(*files, *args).split())


def config(plugins):
    kind = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    return write("config.json", kind | {"profiles": [{"schedulerName": "own", "plugins": plugins}]})


def by_name(report):
    return {each["name"]: each for each in report["jobs"]}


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
