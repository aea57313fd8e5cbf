"""The files in 0.2.0/ stand for those that users stored with that release. Never edit one.

`pyscheduler snapshot` wrote the snapshot from a live cluster that had that configuration and those
Queues. Team vision runs two gangs, each in a rack, and one of them on GPUs that speech now wants.
"""

import json

import pytest
import yaml

from pyscheduler.cli.queues import queues
from pyscheduler.cli.replay import replay
from pyscheduler.cli.simulate import simulate
from pyscheduler.offline.manifests.reader import read_manifests
from tests.released.surface import STORED
from tests.unit.simulate.conftest import invoke  # noqa: F401

GPU = "nvidia.com/gpu"
SNAPSHOT, CONFIG = STORED / "snapshot.json", STORED / "config.yaml"
QUEUES, JOBS = STORED / "queues.yaml", STORED / "jobs.csv"


@pytest.fixture
def run(invoke):  # noqa: F811
    def run(command, *args, stdin=None):
        result = invoke(*args, "-o", "json", of=command, stdin=stdin)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return run


def saved_objects():
    def without_nulls(pairs):
        return {key: value for key, value in pairs if value is not None}

    return json.loads(SNAPSHOT.read_text(), object_pairs_hook=without_nulls)["items"]


def saved_nodes():
    return json.dumps([each for each in saved_objects() if each["kind"] == "Node"])


def test_the_snapshot_and_the_queues_are_read_whole():
    assert read_manifests([SNAPSHOT]) == saved_objects()
    assert read_manifests([QUEUES]) == list(yaml.safe_load_all(QUEUES.read_text()))


def test_in_the_snapshot_speech_reclaims_a_rack_and_the_quota_holds(run):
    outcome = run(simulate, "-f", SNAPSHOT, "--config", CONFIG)

    pods = {pod["name"]: pod for pod in outcome["pods"]}
    assert {pods["listen-0"]["node"], pods["listen-1"]["node"]} == {"gpu-3", "gpu-4"}
    assert sorted(each["name"] for each in outcome["evictions"]) == ["sweep-0", "sweep-1"]
    assert [name for name, pod in pods.items() if not pod["node"]] == ["web-1"]
    assert "ElasticQuota" in pods["web-1"]["message"]
    (note,) = outcome["notes"]  # so no kind was skipped
    assert "minRuntime" in note


def test_the_snapshots_queues_have_their_jobs_and_shares(run):
    found = {each["name"]: each for each in run(queues, "-f", SNAPSHOT)["queues"]}

    def gpus(name):
        return [found[name][figure].get(GPU, 0) for figure in ("share", "used", "waiting")]

    assert [gpus("vision"), gpus("speech")] == [[8, 16, 0], [8, 0, 8]]
    jobs = {job["name"]: job["running"] for queue in found.values() for job in queue["jobs"]}
    assert jobs == {"pretrain": 2, "sweep": 2, "listen": 0}


def test_the_queues_mean_what_they_meant(run):
    found = run(queues, "-f", "-", "-f", QUEUES, stdin=saved_nodes())["queues"]

    fields = ("parent", "weight", "guaranteed", "limit")
    assert {each["name"]: [each[field] for field in fields] for each in found} == {
        "research": ["", 1, {GPU: 16, "cpu": 1500}, {}],
        "speech": ["research", 0.5, {GPU: 8}, {GPU: 12}],
        "vision": ["research", 2, {GPU: 8, "cpu": 1500}, {GPU: 16, "memory": 64 * 2**30}],
    }
    assert not any(each["problem"] for each in found)


def test_the_jobs_are_read_whole_and_play_as_they_did(run):
    cluster = ["-f", "-", "-f", QUEUES, "--config", CONFIG]

    outcome = run(replay, *cluster, "--jobs", JOBS, stdin=saved_nodes())

    fields = ("queue", "pods", "submitted", "started", "finished", "evictions")
    assert {job["name"]: [job[field] for field in fields] for job in outcome["jobs"]} == {
        "pretrain": ["vision", 2, 0, 0, 14400, 0],
        "sweep": ["vision", 2, 60, 5130, 10530, 1],  # of lower priority, so it gives way
        "listen": ["speech", 2, 900, 930, 4530, 0],  # after its victims' grace period
        "notebook": ["speech", 1, 1200, 4530, 5130, 0],
        "too-wide": ["vision", 3, 1800, None, None, 0],
    }
    notebook, too_wide = outcome["jobs"][-2:]
    assert notebook["requests"] == {"cpu": 250, "memory": 2**30, GPU: 1}
    assert "one rack" in too_wide["problem"]
    assert (outcome["origin"], outcome["notes"]) == ("2026-03-02T09:00:00Z", [])  # none ignored
