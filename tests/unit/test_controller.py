import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from pyscheduler.controller.deletion_cost import cost_at, node_usage
from pyscheduler.controller.pods import PodIndex, facts_of
from pyscheduler.controller.status import pod_group_changes, quota_changes
from pyscheduler.testing import make_pod

NOW = datetime(2030, 1, 2, tzinfo=UTC)


def pod(state, name="a", owner="Job"):
    """`state` is a phase, or a reason to have no node, or `bound`, or `deleted`."""
    unbound = state in (
        "new",
        "Unschedulable",
        "QuotaExceeded",
        "SchedulerError",
        "SchedulingGated",
    )
    labels = {"scheduling.x-k8s.io/pod-group": "gang"}
    manifest = make_pod(name, cpu=1, labels=labels, node=None if unbound else "node")
    owners = [{"kind": owner, "name": "train", "controller": True}]
    manifest["metadata"] |= {"uid": name, "ownerReferences": owners}
    if state == "deleted":
        manifest["metadata"]["deletionTimestamp"] = NOW.isoformat()
        manifest["status"] = {"phase": "Failed"}
    elif unbound:
        manifest["status"] = {"conditions": [{"type": "PodScheduled", "reason": state}]}
    elif state != "bound":
        manifest["status"] = {"phase": state}
    return facts_of(json.dumps(manifest).encode())


def changes(states, **status):
    group = {"spec": {"minMember": 2}, "status": status}
    return pod_group_changes(group, map(pod, states.split()), NOW)


@pytest.mark.parametrize(
    ("states", "phase"),
    [
        ("", "Pending"),
        ("Running deleted", "Pending"),
        ("Unschedulable Unschedulable", "Scheduling"),
        ("bound new", "Scheduling"),
        ("bound SchedulingGated", "Scheduling"),
        ("bound bound Unschedulable", "Scheduling"),
        ("Failed Unschedulable", "Pending"),
        ("Running Failed", "Pending"),
        ("Running Failed new", "Scheduling"),
        ("Failed Failed new new", "Scheduling"),
        ("QuotaExceeded QuotaExceeded", "Scheduling"),
        ("bound QuotaExceeded", "Unknown"),
        ("Running Failed Unschedulable", "Unknown"),
        ("bound Unschedulable", "Unknown"),
        ("Running SchedulerError", "Unknown"),
        ("Running Succeeded Unschedulable", "Running"),
        ("Running Running deleted", "Running"),
        ("Running Running Failed", "Running"),
        ("Running Succeeded Failed", "Running"),
        ("Succeeded Succeeded Running", "Running"),
        ("Succeeded Succeeded new", "Running"),
        ("Succeeded Failed", "Failed"),
        ("Failed deleted", "Failed"),
        ("Succeeded Succeeded deleted", "Finished"),
        ("Succeeded Succeeded Failed", "Finished"),
    ],
)
def test_the_phase_of_a_group(states, phase):
    assert changes(states)["phase"] == phase


def test_a_current_status_is_not_written_again():
    first = changes("Running Running")

    assert first["occupiedBy"] == "default/train"
    assert first["scheduleStartTime"] == "2030-01-02T00:00:00Z"
    assert changes("Running Running", **first | {"scheduleStartTime": "earlier"}) == {}


def test_a_result_outlives_the_pods():
    assert changes("", phase="Failed", running=1, succeeded=1, failed=1) == {"running": 0}


@pytest.mark.parametrize(
    ("history", "phase", "succeeded", "failed"),
    [
        # New members reopen a result.
        (["Failed Failed", "Failed Failed Running Running"], "Running", 0, 2),
        (["Failed Failed", "", "new new"], "Scheduling", 0, 0),
        (["Succeeded Succeeded", "", "Running Running"], "Running", 0, 0),
        # So do those that nobody saw alive.
        (["Succeeded Failed", "Succeeded Failed Succeeded"], "Finished", 2, 1),
        (["Succeeded Succeeded", "Failed Failed"], "Failed", 0, 2),
        # The pods go, in any order.
        (["Succeeded Succeeded Failed", "Failed", "deleted", ""], "Finished", 2, 1),
        (["Succeeded Failed", "Succeeded", ""], "Failed", 1, 1),
        (["Running Failed", "deleted Failed", ""], "Failed", 0, 1),
        (["Running Failed", ""], "Failed", 0, 1),
        (["Succeeded Succeeded Running", ""], "Finished", 2, 0),
        (["Running Running Failed", ""], "Pending", 0, 0),
    ],
)
def test_a_result_holds_only_while_no_member_lives(history, phase, succeeded, failed):
    status = {}
    for states in history:
        status |= changes(states, **status)
        assert changes(states, **status) == {}

    assert (status["phase"], status["succeeded"], status["failed"]) == (phase, succeeded, failed)


def test_used_has_what_is_limited_or_requested_and_nothing_else():
    used = {"cpu": "2", "example.com/gone": "1"}
    quota = {"spec": {"max": {"example.com/gpu": 8}}, "status": {"used": used}}

    assert quota_changes(quota, {"cpu": 2000, "memory": 1536 * 2**20, "example.com/a": 1024}) == {
        "used": {
            "example.com/gone": None,
            "example.com/gpu": "0",
            "example.com/a": "1024",
            "memory": "1536Mi",
        }
    }


def test_only_pods_that_hold_room_count_and_daemons_keep_no_node():
    index = PodIndex()
    pods = [pod("bound"), pod("new", "b"), pod("Succeeded", "c"), pod("Running", "d", "DaemonSet")]

    for each in pods:
        index.changed(None, each)
    assert index.by_namespace == {"default": {"cpu": 2000}}
    assert index.by_node == {"node": {"cpu": 1000, "pods": 1}}

    for each in pods:
        index.changed(each, None)
    assert index.by_namespace == index.by_node == index.members == {}


def test_a_node_is_as_used_as_its_scarcest_resource():
    assert node_usage({"cpu": 1, "gpu": 3, "lost": 1}, {"cpu": 4, "gpu": 4, "lost": 0}) == 0.75


@pytest.mark.parametrize(
    ("usage", "current", "cost"),
    [
        (0, None, "1"),
        (1, None, "5"),
        (0.41, None, "3"),
        (0.41, "2", "2"),
        (0.39, "3", "3"),
        (0.45, "2", "3"),
        (0.5, "-100", "3"),
    ],
)
def test_costs_are_coarse_and_do_not_flap(usage, current, cost):
    assert cost_at(usage, current) == cost


def test_the_scheduler_does_not_import_kopf():
    check = "import sys, pyscheduler.cli.run; sys.exit('kopf' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
