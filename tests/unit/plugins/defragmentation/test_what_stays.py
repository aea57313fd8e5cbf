"""The pods that are never moved, and the limits on moves."""

import pytest

from pyscheduler.framework import Plugin, Selector
from pyscheduler.testing import make_pod
from tests.support.batch import (
    evicted,
    gang,
    gpu_pod,
    quota,
    running_gang,
)
from tests.support.moves import (
    MOVED_FROM,
    MOVES,
    carry_out,
    held,
    one_way_out,
    owned,
    planned,
    replica,
    scattered,
    whole,
)
from tests.support.queues import gpu_nodes, in_queue, queue
from tests.support.volcano import SORT_ONLY


def budget(allowed):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "web", "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": "web"}}},
        "status": {"disruptionsAllowed": allowed},
    }


def job(status=None, **spec):
    metadata = {"name": "web", "namespace": "default", "uid": "uid-of-web"}
    fields = {"metadata": metadata, "spec": {"completions": 9} | spec, "status": status}
    return {"apiVersion": "batch/v1", "kind": "Job", **fields}


def policy(*rules):
    return {"podFailurePolicy": {"rules": rules}}


def on_disruption(action):
    return {"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}


def fail_on(operator, *codes):
    return {"action": "FailJob", "onExitCodes": {"operator": operator, "values": codes}}


# What is never moved.


def annotated(key, value):
    return replica("web-0", "node-0", annotations={key: value})


def with_volume(**source):
    return replica("web-0", "node-0", volumes=[{"name": "data", **source}])


@pytest.mark.parametrize(
    "pod",
    [
        gpu_pod("web-0", node="node-0"),
        *(replica("web-0", "node-0", kind=kind) for kind in ("DaemonSet", "Node", "Workflow")),
        annotated("kubernetes.io/config.mirror", "abc"),
        with_volume(emptyDir={}),
        with_volume(hostPath={"path": "/data"}),
        replica("web-0", "node-0", schedulerName="default-scheduler"),
        replica("web-0", "node-0", priority=1),
        replica("web-0", "node-0", nodeSelector={"kubernetes.io/hostname": "node-0"}),
        annotated("descheduler.alpha.kubernetes.io/prefer-no-eviction", ""),
        annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
        annotated("karpenter.sh/do-not-disrupt", "true"),
        annotated("karpenter.sh/do-not-disrupt", "2h"),
        annotated("karpenter.sh/do-not-evict", "true"),
        annotated("pyscheduler.io/preemptible", "false"),
        annotated(MOVED_FROM, "node-9"),
    ],
)
def test_these_stay(start, pod):
    scheduler = start()
    scheduler.add(*one_way_out(pod), whole())
    scheduler.advance(70)
    assert evicted(scheduler) == held(scheduler) == set()


@pytest.mark.parametrize(
    "pod",
    [
        with_volume(emptyDir={"medium": "Memory"}),
        annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "true"),
        annotated("karpenter.sh/do-not-disrupt", "false"),
        replica("web-0", "node-0", kind="Workflow"),
        replica("web-0", "node-0", schedulerName="plain"),
    ],
)
def test_these_may_go(start, pod):
    plain = {"schedulerName": "plain", "plugins": SORT_ONLY}
    scheduler = start(others=[plain], otherControllers=["Workflow"])
    scheduler.add(*one_way_out(pod), whole())
    assert carry_out(scheduler) == {"web-0": "node-1"}


@pytest.mark.parametrize(
    "key", ["karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled"]
)
def test_the_pods_of_a_marked_node_stay(start, key):
    scheduler = start()
    scheduler.add(*gpu_nodes(2, annotations={key: "true"}), *scattered(2), whole())
    assert not evicted(scheduler)


@pytest.mark.parametrize(
    ("plugins", "pod"),
    [
        (["FairShare"], in_queue("slow", replica("web-0", "node-0"))),
        ([], annotated("karpenter.sh/do-not-disrupt", "1h")),
        ([], annotated(MOVED_FROM, "node-9")),
    ],
)
def test_a_young_pod_is_moved_once_it_is_old_enough(start, plugins, pod):
    scheduler = start(*plugins)
    pod = pod | {"status": {"startTime": scheduler.now().isoformat()}}
    scheduler.add(queue("slow", minRuntime="1h"), *one_way_out(pod), whole())
    scheduler.advance(3590)
    assert not evicted(scheduler)
    scheduler.advance(80)
    assert evicted(scheduler) == {"web-0"}


def test_a_pod_never_goes_back(start):
    scheduler = start(moveAgainAfter="0s")
    scheduler.add(*one_way_out(annotated(MOVED_FROM, "node-1")), whole())
    assert not evicted(scheduler)
    scheduler.add(*gpu_nodes(1, 1, "small"))
    scheduler.advance(70)
    assert planned(scheduler) == {"web-0": "small-0"}


@pytest.mark.parametrize(("minimum", "moved"), [(3, 0), (2, 1)])
def test_only_a_spare_member_of_a_gang_is_moved(scheduler, minimum, moved):
    group, *members = running_gang("old", ["node-0", "node-1", "node-2"], minimum)
    scheduler.add(*gpu_nodes(3), group, *map(owned, members), whole(), whole("second"))
    assert len(carry_out(scheduler)) == moved


@pytest.mark.parametrize(("allowed", "moved"), [(1, 0), (2, 2)])
def test_a_plan_is_within_its_budgets_or_is_not_made(scheduler, allowed, moved):
    scheduler.add(*gpu_nodes(4), budget(allowed), *scattered(4, labels={"app": "web"}))
    scheduler.add(*gang("train", 2, gpus=8))
    assert len(evicted(scheduler)) == moved


@pytest.mark.parametrize(
    ("spec", "moved"),
    [
        ({}, 2),
        ({"backoffLimit": 1}, 0),
        ({"backoffLimit": 3, "status": {"failed": 2}}, 0),
        ({"backoffLimit": 2, "status": {"uncountedTerminatedPods": {"failed": ["x"]}}}, 0),
        ({"backoffLimit": 99, "status": {"failed": 2}}, 2),
        ({"backoffLimit": 99, "status": {"failed": 3}}, 0),  # it would back off for 160 s
        ({"completions": None, "status": {"succeeded": 1}}, 0),
        ({"backoffLimit": 99, "status": {"failed": 3, "succeeded": 5}}, 2),
        (policy(fail_on("In", 42)), 2),
        (policy(fail_on("In", 1) | {"action": "Count"}, fail_on("NotIn", 1)), 0),
        (policy(fail_on("NotIn", 0, 42), on_disruption("Ignore")), 0),
        (policy(on_disruption("Ignore"), fail_on("In", 143)), 2),
        ({"backoffLimitPerIndex": 0}, 0),
        ({"backoffLimitPerIndex": 1}, 2),
        ({"backoffLimit": 0, **policy(on_disruption("Ignore"))}, 2),
        (policy(on_disruption("FailJob")), 0),
    ],
)
def test_no_move_fails_a_job(start, spec, moved):
    scheduler = start()
    scheduler.add(*gpu_nodes(4), job(**spec), *scattered(4, kind="Job"), *gang("train", 2, gpus=8))
    assert len(evicted(scheduler)) == moved


def test_nor_do_the_moves_of_two_plans_together(start):
    scheduler = start()
    scheduler.add(*gpu_nodes(4), job(backoffLimit=1), *scattered(4, kind="Job"))
    scheduler.add(whole("a"), whole("b"))
    assert len(evicted(scheduler)) == 1


def test_a_pod_stays_with_a_persistent_volume_that_is_a_path_on_its_node(start):
    scheduler = start()
    metadata = {"name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    volume = {
        "kind": "PersistentVolume",
        "metadata": metadata,
        "spec": {"hostPath": {"path": "/d"}},
    }
    claim = {"kind": "PersistentVolumeClaim", "spec": {"volumeName": "data"}}
    claim["metadata"] = metadata | {"namespace": "default"}
    scheduler.add(*({"apiVersion": "v1", **each} for each in (volume, claim)))
    scheduler.add(*one_way_out(with_volume(persistentVolumeClaim={"claimName": "data"})), whole())
    assert not evicted(scheduler)
    scheduler.patch("PersistentVolume", "data", {"spec": {"hostPath": None}})
    scheduler.advance(70)
    assert evicted(scheduler) == {"web-0"}


def test_another_plugin_may_protect_a_pod_or_object_to_its_move(start):
    class Careful(Plugin):
        def protected_pods(self, workload, pods):
            return pods.isin(self.handle.pods_matching(Selector.from_labels({"saving": "yes"})))

        def objection_to_move(self, workload, pod, others):
            return "it is the second" if pod.name == "web-1" else None

    scheduler = start(own=[Careful])
    first = replica("web-0", "node-0", labels={"saving": "yes"})
    scheduler.add(*gpu_nodes(3), first, *scattered(3)[1:], whole())
    assert evicted(scheduler) == {"web-2"}


# Limits.


def test_a_plan_that_needs_more_moves_than_are_allowed_at_once_is_not_begun(start):
    scheduler = start(maxMovesAtOnce=2)
    scheduler.add(*gpu_nodes(8), *scattered(8), *gang("train", 3, gpus=8))
    assert not evicted(scheduler)

    scheduler.add(*(whole(f"job-{n}") for n in range(3)))
    assert len(carry_out(scheduler)) == 2
    assert len(carry_out(scheduler)) == 1


def test_the_limit_for_an_hour_counts_an_earlier_leaders_moves(start):
    scheduler = start(maxMovesPerHour=2)
    earlier = replica("earlier", "node-5", annotations={MOVED_FROM: "node-0"})
    earlier["metadata"]["creationTimestamp"] = scheduler.now().isoformat()
    scheduler.add(*gpu_nodes(6), *scattered(6), earlier, whole("a"), whole("b"))
    assert len(carry_out(scheduler)) == 1
    scheduler.advance(3580)
    assert not evicted(scheduler)
    scheduler.advance(70)
    assert "web-1" in evicted(scheduler)


def test_a_dry_run_only_writes_events_and_only_once(start):
    scheduler = start(dryRun=True)
    scheduler.add(*one_way_out(replica("web-0", "node-0")), whole())
    scheduler.add(make_pod("passing"))
    scheduler.delete("Pod", "passing")
    scheduler.advance(200)
    why = "Would move from node-0 to node-1, to make room for pod default/job"
    assert scheduler.events("web-0") == [("WouldMove", why)]
    assert "WouldDefragment" in dict(scheduler.events("job"))
    assert evicted(scheduler) == held(scheduler) == set()
    assert scheduler.metric(MOVES, result="dry_run") == 1


def test_a_job_that_never_preempts_moves_no_one(scheduler):
    scheduler.add(*gpu_nodes(2), *scattered(2), whole(preemptionPolicy="Never"))
    assert not evicted(scheduler)


@pytest.mark.parametrize("plugin", ["FairShare", "CapacityScheduling"])
@pytest.mark.parametrize("wants", [[whole()], gang("train", 2, gpus=4)])
def test_no_pod_is_moved_for_a_job_that_is_over_its_limit(start, plugin, wants):
    scheduler = start(plugin)
    scheduler.add(queue("default", limit=12), quota("default", 1, 12))
    scheduler.add(*gpu_nodes(3), *scattered(2, gpus=2), gpu_pod("bare", node="node-2"))
    scheduler.add(*wants)
    assert not evicted(scheduler)
