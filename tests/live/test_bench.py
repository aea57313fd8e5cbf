import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from bench import parked, steady
from bench.backlogs import Backlogs
from bench.contenders import pyscheduler
from bench.measure import RunFailed, measure, restored, wait_for_events
from bench.workloads import WORKLOADS, Workload

SCALE = 0.004


def test_every_contender_drains_a_small_backlog_and_writes_its_events(tmp_path):
    results = tmp_path / "out.json"
    options = ["--workload=python-filter", "--scale=0.01", "--runs=1", "--timeout=60"]
    command = [sys.executable, "-m", "bench", *options, f"--json={results}"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)

    result = json.loads(results.read_text())["workloads"]["python-filter"]
    assert list(result["contenders"]) == ["pyscheduler", "kube-scheduler", "floor"]
    for contender in result["contenders"].values():
        assert contender["median"]["scheduled_events"] == result["pods"] == 50
        assert 0 < contender["median"]["first_binding_seconds"] < contender["median"]["seconds"]
        assert all(ratio > 0 for ratio in contender["ratios"].values())


def test_volumes_namespaces_gates_and_churn_are_set_up_and_judged():
    """One cluster stands for five rows, since each control plane takes seconds to start."""
    volumes, teams, unschedulable, gated = (
        WORKLOADS[name](Random(1), SCALE)
        for name in ("volumes", "namespace-selectors", "unschedulable", "gated")
    )
    for pod in teams.pending:
        pod["metadata"]["name"] += "-of-a-team"
    workload = replace(
        unschedulable,
        pending=volumes.pending + teams.pending,
        placed=unschedulable.placed + teams.placed,
        storage=volumes.storage,
        namespaces=teams.namespaces,
        gated=gated.gated,
        churn=True,
    )
    with Backlogs(None, 1, SCALE).snapshot("shapes", workload) as snapshot:
        result = measure(pyscheduler, workload, snapshot, timeout=60)
    assert (result.scheduled_events, result.evictions) == (16, 0)


@pytest.fixture(scope="module")
def workload():
    return parked.ordinary(Random(1), SCALE)


@pytest.fixture(scope="module")
def snapshot(workload, tmp_path_factory):
    """The nodes, and pods that fit none of them."""
    backlogs = Backlogs(tmp_path_factory.mktemp("backlogs"), 1, SCALE)
    with backlogs.snapshot("parked", Workload(workload.nodes, parked.parked_pods(SCALE))) as path:
        return path


def test_ordinary_pods_are_timed_beside_parked_ones(workload, snapshot):
    result = parked.drain(workload, parked.parked_pods(SCALE), snapshot, timeout=60)
    assert result["parked"] == 40
    assert result["pods_per_second"] > 0
    assert result["changes_per_second"] > 0


def test_each_pod_is_timed_from_creation_to_binding(workload, snapshot):
    result = steady.latencies(pyscheduler, workload, snapshot, timeout=60)
    assert result["pods"] == 20
    assert 0 < result["median"] <= result["p99"] <= result["longest"]


def test_a_missing_event_fails_a_run_however_many_others_there_are(snapshot):
    with restored(snapshot) as cluster:
        for name, reason in (("a.1", "Scheduled"), ("a.2", "Scheduled"), ("b.1", "Other")):
            pod = {"kind": "Pod", "namespace": "default", "name": name[0]}
            event = {"metadata": {"name": name}, "involvedObject": pod, "reason": reason}
            cluster.client.create({"apiVersion": "v1", "kind": "Event", **event})
        with pytest.raises(RunFailed, match="no Scheduled event for at least 1 of 2 pods"):
            wait_for_events(cluster.client, ["a", "b"], timeout=60, patience=1)
