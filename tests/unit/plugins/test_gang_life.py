"""What a gang needs in order to start, and what counts once it has."""

import pytest

from pyscheduler.framework import Gang, Plugin, Status
from pyscheduler.plugins import (
    CapacityScheduling,
)
from pyscheduler.testing import make_node, make_pod
from tests.support import volumes
from tests.support.batch import (
    BATCH_PLUGINS,
    GPU,
    GROUP_LABEL,
    born,
    bound,
    evicted,
    gang,
    gpu_pod,
    member,
    nominated,
    pod_group,
    quota,
    slots,
)
from tests.support.engine import plugin
from tests.support.rules import ZONE, near, term

VOLCANO = "scheduling.volcano.sh/v1beta1"


def of_job(pod, job="job", **fields):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": job, "controller": True}
    pod["metadata"]["ownerReferences"] = [owner]
    return pod | fields


def succeeded(pod, at="2025-01-01T00:00:05Z"):
    container = {"name": "main", "state": {"terminated": {"finishedAt": at}}}
    return pod | {"status": {"phase": "Succeeded", "containerStatuses": [container]}}


def test_a_retried_member_joins_those_that_run_or_have_succeeded(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots(*"abcd"), pod_group("g", 4), *(of_job(member("g", n)) for n in range(4)))
    scheduler.patch("Pod", "g-1", {"status": {"phase": "Failed"}})
    scheduler.patch("Pod", "g-0", {"status": {"phase": "Succeeded"}})
    scheduler.add(of_job(member("g", 4)))
    assert scheduler.node_of("g-4")


def test_bare_pods_of_an_earlier_run_do_not_count(start_batch):
    scheduler = start_batch()
    earlier = (succeeded(member("g", n, node="a")) for n in range(2))
    scheduler.add(*slots("a"), pod_group("g", 2), *earlier)
    scheduler.add(born(member("g", 2), 9), born(member("g", 3), 9))
    assert "1 of 2 fit" in scheduler.message("g-2")


def test_a_bound_pod_that_is_relabelled_completes_its_new_gang(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots(*"ab"), *gang("g", 1, node="a"), pod_group("h", 2), member("h", 0))
    scheduler.patch("Pod", "g-0", {"metadata": {"labels": {GROUP_LABEL: "h"}}})
    assert scheduler.node_of("h-0") == "b"


@pytest.mark.parametrize(
    ("job", "created", "counts"),
    [("job", 9, True), ("other", 1, True), ("other", 9, False)],
    ids=["of its Job", "of another that ran beside it", "of an earlier run"],
)
def test_which_succeeded_members_count_after_a_restart(start_batch, job, created, counts):
    scheduler = start_batch()
    scheduler.add(*slots("a"), pod_group("g", 3), born(of_job(member("g", 9)), created))
    scheduler.add(*(succeeded(of_job(member("g", n, node="a"), job)) for n in range(2)))
    assert bool(scheduler.node_of("g-9")) == counts


def test_a_spare_member_waits_with_the_gang_once_that_is_short(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots(*"ab"), *gang("g", 4), pod_group("g", 2))
    for name in sorted(bound(scheduler)):
        scheduler.patch("Node", scheduler.node_of(name), {"spec": {"unschedulable": True}})
        scheduler.delete("Pod", name)
    scheduler.add(*slots("c"))
    assert not bound(scheduler)
    scheduler.add(*slots("d"))
    assert len(bound(scheduler)) == 2


@pytest.mark.parametrize("occupied", [False, True])
def test_other_domains_are_tried(start_batch, occupied):
    scheduler = start_batch()
    scheduler.add(make_node("a1", zone="a", cpu=6), *(make_node(n, zone="b") for n in ("b1", "b2")))
    scheduler.add(*[make_pod("low", cpu=4, node="b2")] * occupied, pod_group("g", 2))
    rules = {"labels": {GROUP_LABEL: "g", "app": "g"}, "affinity": near(term("g", ZONE))}
    scheduler.add(*(make_pod(f"g-{n}", cpu=4, priority=1, **rules) for n in range(2)))
    for name in evicted(scheduler):
        scheduler.delete("Pod", name)
    assert {scheduler.node_of(f"g-{n}") for n in range(2)} == {"b1", "b2"}


@pytest.mark.parametrize(
    ("modes", "keys", "placed"),
    [("ReadWriteMany", [], 2), ("ReadWriteMany", [ZONE], 0), ("ReadWriteOnce", [], 0)],
    ids=["shared", "zonal", "for one node"],
)
def test_members_share_a_claim_that_binds_late(start_batch, modes, keys, placed):
    scheduler = start_batch()
    spec = {"drivers": [{"name": volumes.DRIVER, "topologyKeys": keys}]}
    for name in "ab":
        scheduler.add(make_node(name, zone=name, resources={GPU: 1}))
        scheduler.add(volumes.storage_object("CSINode", name, spec=spec))
    scheduler.add(volumes.storage_class("files", volumes.DRIVER), pod_group("g", 2))
    scheduler.add(volumes.claim("data", of="files", accessModes=[modes]))
    mounts = volumes.user("", "data")["spec"]["volumes"]
    scheduler.add(*(member("g", number, volumes=mounts) for number in range(2)))
    assert scheduler.metric("scheduler_cache_size", type="assumed_pods") == placed
    if placed:
        uid = scheduler.get("PersistentVolumeClaim", "data")["metadata"]["uid"]
        scheduler.add(volumes.volume("v", 2, "files", claimRef=volumes.meant_for("data", uid=uid)))
        done = {"metadata": {"annotations": volumes.BIND_COMPLETED}, "spec": {"volumeName": "v"}}
        scheduler.patch("PersistentVolumeClaim", "data", done)
    assert len(bound(scheduler)) == placed


def volcano_pod(name, task, cpu=1):
    marks = {"scheduling.k8s.io/group-name": "g", "volcano.sh/task-spec": task}
    return make_pod(name, cpu=cpu, annotations=marks)


@pytest.mark.parametrize(("cpu", "placed"), [("2", 2), ("9", 0)])
def test_min_resources_in_the_words_of_a_resource_quota(start_batch, cpu, placed):
    wanted = {"count/pods": "2", "pods": "2", "requests.cpu": cpu, "limits.cpu": "99"}
    wanted |= {"requests.storage": "1Ti", f"limits.{GPU}": "8", "count/services": "1"}
    scheduler = start_batch()
    scheduler.add(make_node("a"), pod_group("g", 2, minResources=wanted) | {"apiVersion": VOLCANO})
    scheduler.add(volcano_pod("x", ""), volcano_pod("y", ""))
    assert len(bound(scheduler)) == placed


def test_each_task_needs_its_minimum(start_batch):
    scheduler = start_batch()
    group = pod_group("g", 2, minTaskMember={"launcher": 1, "worker": 1}) | {"apiVersion": VOLCANO}
    scheduler.add(make_node("a"), group, volcano_pod("w0", "worker"), volcano_pod("w1", "worker"))
    assert "too few members of launcher" in scheduler.message("w0")
    scheduler.add(volcano_pod("launcher", "launcher", cpu=50))
    assert "1 of 2 fit: 1 lacks cpu" in scheduler.message("w0")
    assert not bound(scheduler)
    scheduler.add(make_node("b", cpu=50))
    assert len(bound(scheduler)) == 3


def spark(name, number=0, cpu="500m"):
    driver = make_pod(f"{name}-{number}", cpu=cpu, labels={GROUP_LABEL: name})
    return [pod_group(name, 1, minResources={"cpu": "3500m"}), driver]


def test_min_resources_are_kept_for_the_members_to_come(start_batch):
    scheduler = start_batch()
    scheduler.add(make_node("a", cpu=4), make_node("b", cpu=3))
    scheduler.add(*spark("x"), *spark("y"), *spark("z"), make_pod("other", cpu=1))
    assert (bound(scheduler), nominated(scheduler)) == ({"x-0", "y-0"}, set())
    for number in range(1, 7):
        scheduler.add(spark("x", number)[1])
        scheduler.advance(1)
    assert (len(bound(scheduler, "x")), bound(scheduler, "z")) == (7, set())
    scheduler.advance(600)
    assert (bound(scheduler, "other"), bound(scheduler, "z")) == ({"other"}, set())


def test_min_resources_are_let_go_with_the_last_member(start_batch):
    scheduler = start_batch()
    scheduler.add(make_node("a"), *spark("x"), *spark("y"))
    scheduler.delete("Pod", "x-0")
    scheduler.advance(2)
    assert bound(scheduler) == {"y-0"}


def test_room_is_kept_for_a_starving_gang_where_autoscalers_still_see_it(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots(*"ab"), born(gpu_pod("late", node="a"), 9))
    scheduler.add(*(born(each, 1) for each in gang("g", 2)))
    scheduler.advance(70)
    scheduler.add(born(gpu_pod("later"), 70))
    assert (bound(scheduler), nominated(scheduler)) == ({"late"}, set())
    assert scheduler.reason("g-0") == "Unschedulable"
    scheduler.add(*slots("c"))
    assert bound(scheduler) == {"late", "g-0", "g-1"}


@pytest.mark.parametrize("preemptor", [gang("g", 2, priority=9), [gpu_pod("p", priority=9)]])
def test_a_nomination_ends_with_its_node(start_batch, preemptor):
    scheduler = start_batch()
    scheduler.add(*slots("a", gpus=2), gpu_pod("x", 2, node="a"), *preemptor)
    assert nominated(scheduler)
    scheduler.delete("Node", "a")
    assert not nominated(scheduler)


def test_the_shortage_that_matters_is_named(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots("a"), make_node("b", resources={GPU: 1}, taints=["busy"]))
    scheduler.add(gpu_pod("holder", cpu=4, node="a"), *gang("g", 2, cpu=1))
    assert scheduler.message("g-0").endswith(f"0 of 2 fit: 2 lack {GPU}.")


def test_a_gang_waits_for_the_first_node(start_batch):
    scheduler = start_batch()
    scheduler.add(*gang("g", 2))
    assert "the cluster has no nodes" in scheduler.message("g-0")
    scheduler.add(*slots("a", gpus=2))
    scheduler.advance(10)
    assert len(bound(scheduler)) == 2


def test_metrics_count_a_gangs_pods(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots("a"), *gang("g", 3))
    assert scheduler.metric("scheduler_pending_pods", queue="unschedulable") == 3
    assert scheduler.metric("scheduler_unschedulable_pods", plugin="Coscheduling") == 3
    assert scheduler.queue_of("g-2") == "unschedulable"
    scheduler.add(*slots(*"bc"))
    assert scheduler.metric("scheduler_pending_pods") == 0
    assert scheduler.metric("scheduler_unschedulable_pods") == 0


def test_the_smallest_members_start_if_only_they_fit_the_quota(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots(*"ab", gpus=2), quota("default", 2, 2), pod_group("g", 2))
    scheduler.add(member("g", 0, gpus=2), member("g", 1), member("g", 2))
    assert bound(scheduler) == {"g-1", "g-2"}


def test_a_replacement_needs_only_its_own_room_and_not_the_min_resources(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots("a"), pod_group("g", 3, minResources={GPU: "3"}))
    scheduler.add(*(succeeded(of_job(member("g", n, node="a"))) for n in range(2)))
    scheduler.add(of_job(member("g", 2)))
    assert scheduler.node_of("g-2") == "a"


@pytest.mark.parametrize(
    "obstacle",
    [
        quota("default", 1, 1),
        make_node("b", resources={GPU: 1}, unschedulable=True),
        make_node("b", resources={GPU: 1}, taints=["node.kubernetes.io/unreachable:NoExecute"]),
    ],
    ids=["a quota", "a cordon", "a dead node"],
)
def test_min_resources_must_be_of_use_to_the_gang(start_batch, obstacle):
    scheduler = start_batch()
    scheduler.add(*slots(*"ab"), obstacle, pod_group("g", 1, minResources={GPU: "2"}))
    scheduler.add(member("g", 0))
    assert not bound(scheduler)


def test_min_resources_that_no_member_asks_for_are_looked_at_again(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots("a"), pod_group("g", 1, minResources={GPU: "2"}))
    scheduler.add(make_pod("driver", labels={GROUP_LABEL: "g"}))
    scheduler.advance(100)
    scheduler.patch("Node", "a", {"status": {"allocatable": {GPU: "2"}}})
    scheduler.advance(31)
    assert scheduler.node_of("driver")


def test_min_resources_are_let_go_as_the_pod_group_shrinks_or_goes(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots(*"abc"), pod_group("g", 1, minResources={GPU: "3"}), member("g", 0))
    scheduler.add(gpu_pod("x"), gpu_pod("y"))
    scheduler.patch("PodGroup", "g", {"spec": {"minResources": {GPU: "2"}}})
    scheduler.advance(3)
    assert len(bound(scheduler)) == 2
    scheduler.delete("PodGroup", "g")
    scheduler.advance(3)
    assert len(bound(scheduler)) == 3


def test_a_members_permit_finds_those_that_wait_already(start_batch):
    class Pairs(Plugin):
        def permit(self, state, pod, node_name):
            waiting = list(self.handle.waiting_pods.values())
            for other in waiting:
                other.allow(self.name)
            return None if waiting else Status.wait(10)

    scheduler = start_batch(Pairs)
    scheduler.add(*slots(*"ab"), *gang("g", 2))
    assert bound(scheduler) == {"g-0", "g-1"}


def test_a_subclass_may_exempt_a_gang_from_its_quota(pyscheduler_in_process):
    class Lenient(CapacityScheduling):
        def pre_filter(self, state, pod):
            return None if "exempt" in pod.labels else super().pre_filter(state, pod)

    enabled = [{"name": "Coscheduling"}, {"name": "Lenient"}]
    plugins = {"multiPoint": BATCH_PLUGINS["multiPoint"] | {"enabled": enabled}}
    scheduler = pyscheduler_in_process(Lenient, config={"profiles": [{"plugins": plugins}]})
    scheduler.add(*slots(*"abcd"), quota("default", 1, 1), *gang("held", 2))
    scheduler.add(*gang("free", 2, labels={"exempt": ""}))
    assert bound(scheduler) == {"free-0", "free-1"}


@pytest.mark.parametrize("is_updated", [False, True])
def test_a_gang_starts_once_its_reader_has_recovered(start_batch, is_updated):
    def read_gang(pod):
        return Gang("pair", "pair", sizes["pair"])

    sizes = {}
    scheduler = start_batch(plugin("Reader", read_gang=read_gang))
    scheduler.add(*slots(*"abc"), gpu_pod("bound", node="a"), gpu_pod("p"), gpu_pod("q"))
    assert "KeyError" in scheduler.message("p")
    sizes["pair"] = 3
    for name in ("p", "q") if is_updated else ():
        scheduler.patch("Pod", name, {"status": {"message": "seen"}})
    scheduler.advance(2)
    assert bound(scheduler) == {"bound", "p", "q"}


def test_a_member_whose_role_cannot_be_read_has_none(start_batch):
    pair = Gang("pair", "pair", 2, min_roles={"head": 1}, role_of=lambda pod: pod.labels["role"])
    scheduler = start_batch(plugin("Reader", read_gang=lambda pod: pair))
    scheduler.add(*slots(*"abc"), gpu_pod("p"), gpu_pod("q"))
    assert "too few members of head" in scheduler.message("p")
    scheduler.add(gpu_pod("head", labels={"role": "head"}))
    assert len(bound(scheduler)) == 3
