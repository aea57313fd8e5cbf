"""`pyscheduler replay` on a cluster that has pods already, and on a trace of finished pods."""

import json
from pathlib import Path

import pytest

from pyscheduler.loader import load_plugins
from pyscheduler.model.versions import NEWEST, OLDEST
from pyscheduler.offline.manifests.skipped import kind_notes
from pyscheduler.offline.world.kinds import by_type
from pyscheduler.offline.world.setup import Setup
from pyscheduler.offline.world.shipped import SHIPPED_PROFILE, like_the_shipped_profile
from tests.support.batch import GPU, gpu_pod
from tests.support.queues import gpu_nodes
from tests.support.replay_command import (
    DAY,
    GRACE,
    HOUR,
    RUNTIME,
    about,
    at,
    job,
    replay,
    report_of,
    starts,
    write,
)

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

SNAPSHOT = Path(__file__).parents[1] / "simulate" / "snapshot-0.1.json"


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
