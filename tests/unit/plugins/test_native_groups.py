"""What Kubernetes' own PodGroups ask beyond a minimum: a way of eviction, and a priority."""

import json

import pytest
import yaml
from click.testing import CliRunner

from pyscheduler.cli.simulate import simulate
from pyscheduler.plugins import Coscheduling
from tests.support.batch import (
    BATCH_CONFIG,
    BATCH_PLUGINS,
    bound,
    evicted,
    finish_evictions,
    gpu_pod,
    slots,
)
from tests.support.engine import reload
from tests.support.native_groups import (
    ALPHA_OF_1_37,
    OF_1_36,
    OF_1_37,
    min_count,
    native_group,
    native_member,
    pending,
    running,
)
from tests.support.rules import priority_class

ALL, SINGLE = {"all": {}}, {"single": {}}


def started(pod, day):
    return pod | {"status": {"startTime": f"2024-01-{day:02}T00:00:00Z"}}


def groups_of(names):
    return {name.partition("-")[0] for name in names}


@pytest.mark.parametrize(
    ("version", "mode", "minimum", "victims"),
    [
        (OF_1_37, ALL, 2, 3),
        (OF_1_37, ALL, None, 3),
        (ALPHA_OF_1_37, ALL, 3, 3),
        (OF_1_37, SINGLE, 3, 1),
        (OF_1_37, SINGLE, None, 1),
        (OF_1_37, None, 3, 1),
        (OF_1_36, "PodGroup", 2, 3),
        (OF_1_36, "Pod", 3, 1),
        (OF_1_36, None, 3, 3),
        (OF_1_36, None, 2, 1),
    ],
)
@pytest.mark.parametrize("profile", ["pyscheduler", "plain"])
def test_how_many_members_go_for_one_pod(
    pyscheduler_in_process, version, mode, minimum, victims, profile
):
    sort = {"queueSort": {"enabled": [{"name": "Coscheduling"}], "disabled": [{"name": "*"}]}}
    profiles = [
        {"schedulerName": "pyscheduler", "plugins": BATCH_PLUGINS},
        {"schedulerName": "plain", "plugins": sort},
    ]
    scheduler = pyscheduler_in_process(config={"profiles": profiles}, graceful_deletion=True)
    group = native_group("g", minimum, version, disruptionMode=mode)
    scheduler.add(*slots(*"abc"), group, *running("g", "abc"))
    scheduler.add(gpu_pod("p", priority=9, schedulerName=profile))
    assert len(finish_evictions(scheduler)) == victims
    assert scheduler.node_of("p")


def test_a_group_that_goes_whole_stays_if_one_member_may_not_go(start_batch):
    scheduler = start_batch()
    members = native_member("g", 0, node="a"), native_member("g", 1, node="b", priority=9)
    scheduler.add(*slots("a", "b"), native_group("g", disruptionMode=ALL), *members)
    scheduler.add(gpu_pod("p", priority=5))
    assert not evicted(scheduler)


@pytest.mark.parametrize("nodes", ["aaaaaaaaaa", "abcdefghij"], ids=["one node", "many nodes"])
def test_the_order_of_victims_of_one_priority(start_batch, nodes):
    """Whatever is to stay longer has started later, so that its age does not save it."""
    scheduler = start_batch()
    scheduler.add(*slots(*set(nodes), gpus=nodes.count("a")))
    scheduler.add(
        native_group("single", 2, disruptionMode=SINGLE),
        *(native_group(name, 1, disruptionMode=ALL) for name in ("young", "old", "large")),
        started(gpu_pod("lone", node=nodes[0]), 1),
        *(started(pod, 2) for pod in running("single", nodes[1:3])),
        *map(started, running("young", nodes[3:5]), (4, 5)),
        *map(started, running("old", nodes[5:7]), (3, 6)),
        *(started(pod, 7) for pod in running("large", nodes[7:])),
    )
    order = []
    for number in range(8):
        scheduler.add(gpu_pod(f"p{number}", priority=9))
        order += groups_of(finish_evictions(scheduler))
    assert order == ["lone", "single", "single", "young", "old", "large"]


def test_a_mode_that_is_not_known_keeps_the_members_pending(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots("a"), native_group("g", disruptionMode={"some": {}}), *pending("g", 1))
    assert 'disruptionMode "some" is not supported' in scheduler.message("g-0")


@pytest.mark.parametrize("minimum", [2, None])
def test_a_topology_constraint_is_named_and_not_breached(start_batch, minimum):
    scheduler = start_batch()
    group = native_group("g", minimum, schedulingConstraints={"topology": [{"key": "rack"}]})
    scheduler.add(*slots("a", "b"), group, *pending("g", 2))
    assert not bound(scheduler)
    assert "no node has the label rack" in scheduler.message("g-1")


def test_an_empty_constraint_is_none(start_batch):
    scheduler = start_batch()
    group = native_group("g", 2, schedulingConstraints={"topology": []})
    scheduler.add(*slots("a", "b"), group, *pending("g", 2))
    assert len(bound(scheduler)) == 2


# Priority.

EITHER_ORDER = pytest.mark.parametrize("order", [1, -1], ids=["group first", "members first"])


@EITHER_ORDER
@pytest.mark.parametrize("minimum", [2, None])
def test_in_1_36_members_preempt_with_the_groups_priority(start_batch, order, minimum):
    scheduler = start_batch(kubernetes_version="1.36")
    scheduler.add(*slots("a", "b"), *(gpu_pod(n, node=n, priority=5) for n in "ab"))
    for objects in [[native_group("g", minimum, OF_1_36, priority=9)], pending("g", 2)][::order]:
        scheduler.add(*objects)
    assert evicted(scheduler) == {"a", "b"}
    scheduler.add(gpu_pod("rival", priority=7))
    finish_evictions(scheduler)
    assert bound(scheduler) == {"g-0", "g-1"}
    assert not evicted(scheduler)


def test_members_of_a_low_group_do_not_preempt_with_their_own(start_batch):
    scheduler = start_batch(kubernetes_version="1.36")
    scheduler.add(*slots("a"), gpu_pod("x", node="a", priority=5))
    scheduler.add(*pending("g", 1, priority=9))
    scheduler.add(native_group("g", 1, OF_1_36, priority=1))
    assert not evicted(scheduler)
    assert "Insufficient example.com/gpu" in scheduler.message("g-0")


@EITHER_ORDER
@pytest.mark.parametrize(("own", "groups", "victims"), [(1, 9, set()), (9, 1, {"g-0"})])
@pytest.mark.parametrize("version", ["1.36", "1.37"])
def test_members_are_victims_by_the_groups_priority(
    start_batch, version, order, own, groups, victims
):
    scheduler = start_batch(kubernetes_version=version)
    for each in [native_group("g", priority=groups), *running("g", "a", priority=own)][::order]:
        scheduler.add(each)
    scheduler.add(*slots("a"), gpu_pod("p", priority=5))
    assert evicted(scheduler) == victims


def test_a_victim_keeps_that_priority_while_it_leaves(pyscheduler_in_process):
    scheduler = pyscheduler_in_process(config=BATCH_CONFIG, graceful_deletion=True)
    scheduler.add(*slots("a", "b"), native_group("g", priority=1), *running("g", "ab", priority=9))
    scheduler.add(gpu_pod("p", priority=5))
    scheduler.plugin(Coscheduling).handle.activate(scheduler._offline.scheduler.pending.values())
    scheduler.advance(2)
    assert (len(scheduler.attempts("p")) > 1, len(evicted(scheduler))) == (True, 1)


@pytest.mark.parametrize("end", [lambda s: s.delete("PodGroup", "g"), reload])
def test_without_the_group_members_have_their_own_priority_again(start_batch, end):
    scheduler = start_batch()
    scheduler.add(*slots("a"), native_group("g", priority=9), *running("g", "a"))
    end(scheduler)
    scheduler.add(gpu_pod("p", priority=5))
    assert evicted(scheduler) == {"g-0"}


def test_in_files_a_priority_class_is_enough(tmp_path):
    header = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    (config := tmp_path / "config.yaml").write_text(json.dumps(header | BATCH_CONFIG))
    manifests = [
        *slots("a"),
        gpu_pod("x", node="a", priority=5),
        priority_class("high", 9),
        native_group("g", 1, OF_1_36, priorityClassName="high"),
        *pending("g", 1),
    ]
    arguments = ["--config", config, "--kubernetes-version", "1.36", "-f", "-", "-o", "json"]
    result = CliRunner().invoke(simulate, arguments, input=yaml.safe_dump_all(manifests))
    assert {pod["name"]: pod["node"] for pod in json.loads(result.stdout)["pods"]}["g-0"] == "a"


# Members that disagree.


@pytest.mark.parametrize(
    ("version", "spec", "odd", "text"),
    [
        ("1.36", {}, {"schedulerName": "x"}, '.spec.schedulerName set, got: "pyscheduler" and "x"'),
        (
            "1.37",
            {"priority": 0},
            {"priority": 7},
            "priority as the pod group's priority, got 7 and 0",
        ),
        (
            "1.37",
            {},
            {"preemptionPolicy": "Never"},
            "preemption policy, got Never and PreemptLowerPriority",
        ),
        (
            "1.36",
            {"preemptionPolicy": "PreemptLowerPriority"},
            {"preemptionPolicy": "Never"},
            "preemption policy as the pod group's preemption policy, got Never and Preempt",
        ),
    ],
)
@pytest.mark.parametrize("minimum", [2, None])
def test_none_is_scheduled_while_one_disagrees(start_batch, version, spec, odd, text, minimum):
    scheduler = start_batch(kubernetes_version=version)
    members = *pending("g", 2), native_member("g", 2, **odd)
    scheduler.add(*slots(*"abc"), native_group("g", minimum, **spec), *members)
    assert (bound(scheduler), scheduler.reason("g-0")) == (set(), "SchedulerError")
    assert f"all pods in a single pod group should have the same {text}" in scheduler.message("g-0")
    scheduler.delete("Pod", "g-2")
    assert bound(scheduler) == {"g-0", "g-1"}


# A minimum that changes.


def test_a_gang_starts_when_its_minimum_is_lowered(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots("a", "b"), native_group("g", 3), *pending("g", 3))
    scheduler.patch("PodGroup", "g", min_count(2))
    assert len(bound(scheduler)) == 2


def test_spare_members_wait_for_each_other_once_it_is_raised(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots("a", "b"), native_group("g", 2), *pending("g", 4))
    scheduler.patch("PodGroup", "g", min_count(4))
    (waiting, _) = {"g-0", "g-1", "g-2", "g-3"} - bound(scheduler)
    assert "2 of 4 fit" in scheduler.message(waiting)
    scheduler.add(*slots("c"))
    scheduler.advance(2)
    assert len(bound(scheduler)) == 2
    scheduler.add(*slots("d"))
    scheduler.advance(4)
    assert len(bound(scheduler)) == 4
