"""Which queue a pod counts in, and what is refused."""

import pytest

from pyscheduler.config.errors import ConfigError
from pyscheduler.testing import InProcessScheduler, make_pod
from tests.support.batch import GPU, born, bound, evicted, gang, gpu_pod
from tests.support.queues import (
    CHARGED_TO,
    QUEUE_LABEL,
    gpu_nodes,
    in_queue,
    queue,
    reports,
    settle,
    sharing_config,
    team_pods,
    use,
)
from tests.support.volcano import volcano_group, workers

NVIDIA = "nvidia.com/gpu"


def namespace(name, queue_name=None):
    labels = {QUEUE_LABEL: queue_name} if queue_name else {}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def charged_to(scheduler, pod):
    return scheduler.get("Pod", pod)["metadata"].get("annotations", {}).get(CHARGED_TO)


def used(scheduler):
    return {name: each.used[GPU] for name, each in reports(scheduler).items() if each.used}


def ready(scheduler, name):
    scheduler.advance(5)
    (condition,) = scheduler.get("Queue", name)["status"]["conditions"]
    return condition["status"], condition.get("message", "")


def test_the_pods_label_comes_first_then_its_groups_then_its_namespaces(scheduler):
    scheduler.add(*gpu_nodes(1), *map(queue, ("own", "group", "space")), namespace("ns", "space"))
    group, member = gang("plain", 1, "ns")
    other_group, other_member = gang("labelled", 1, "ns")
    scheduler.add(in_queue("group", group), member, gpu_pod("lone", namespace="ns"), gpu_pod("x"))
    scheduler.add(in_queue("group", other_group), in_queue("own", other_member))
    pods = "ns/labelled-0", "ns/plain-0", "ns/lone", "x"
    assert [charged_to(scheduler, each) for each in pods] == ["own", "group", "space", "default"]


def test_default_is_open_until_someone_creates_it(scheduler):
    scheduler.add(*gpu_nodes(1), gpu_pod("early"))
    scheduler.add(queue("default", limit=1, namespaces=["default"]))
    scheduler.add(gpu_pod("late"), gpu_pod("stranger", namespace="other"))
    assert bound(scheduler) == {"early"}
    scheduler.delete("Queue", "default")
    scheduler.advance(2)
    assert bound(scheduler) == {"early", "late", "stranger"}


REFUSALS = {
    "unknown": ([], 'queue "a" does not exist'),
    "forbidden": ([queue("a", namespaces=["x"])], 'does not list the namespace "default"'),
    "listing no one": ([queue("a", namespaces=[])], 'does not list the namespace "default"'),
    "a parent": ([queue("a"), queue("child", parent="a")], "it has queues under it"),
    "an orphan": ([queue("a", parent="gone")], 'its parent "gone" does not exist'),
    "in a loop": ([queue("a", parent="b"), queue("b", parent="a")], "form a loop: a > b > a"),
    "under a loop": ([queue("a", parent="b"), queue("b", parent="b")], "form a loop: a > b > b"),
    "no weight": ([queue("a", weight=0)], "weight must be more than 0"),
    "a bad amount": ([queue("a", limit="lots")], "its spec is invalid"),
    "a negative amount": ([queue("a", -1)], "example.com/gpu is negative"),
    "a bad duration": ([queue("a", minRuntime="1 day")], "minRuntime: expected a duration"),
    "a bad order": ([queue("a", dequeue="fifo")], "dequeue must be one of Backfill, Strict"),
    "a pool below the top": (
        [queue("a", parent="b", nodeSelector={"x": "y"}), queue("b")],
        "only a queue with no parent",
    ),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_refusal_says_why_stops_no_one_else_and_ends_when_it_is_mended(scheduler, case):
    queues, why = REFUSALS[case]
    group, *members = gang("g", 2)
    scheduler.add(*gpu_nodes(1), *queues, queue("fine"), *team_pods("a", 1, priority=9))
    scheduler.add(in_queue("a", group), *members, *team_pods("fine", 1))
    assert bound(scheduler) == {"fine-0"}
    for pod in ("a-0", "g-0"):
        assert why in scheduler.message(pod)
        assert scheduler.reason(pod) == "QueueRefused"
    for each in queues:
        scheduler.delete("Queue", each["metadata"]["name"])
    scheduler.add(queue("a"))
    scheduler.advance(11)
    assert use(scheduler) == {"a": 3, "fine": 1}


def test_a_loop_shows_on_its_queues_and_their_running_pods_still_count(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a", 8), queue("c"), *team_pods("a", 8))
    assert ready(scheduler, "a") == ("True", "")
    scheduler.add(queue("a", 8, parent="b"), queue("b", parent="a"))
    loop = "it takes no pods, since its parents form a loop: b > a > b"
    assert ready(scheduler, "b") == ("False", loop)
    assert used(scheduler) == {"a": 8}


def test_guarantees_beyond_the_parents_are_cut_for_the_newest(scheduler):
    scheduler.add(*gpu_nodes(1), queue("research", 6), born(queue("old", 4, parent="research"), 0))
    scheduler.add(born(queue("new", 4, parent="research"), 1), *team_pods("new", 8))
    assert reports(scheduler)["new"].guaranteed == {GPU: 2}
    assert use(scheduler) == {"new": 8}
    assert ready(scheduler, "old") == ("True", "")
    assert "its guarantee is cut to 2 example.com/gpu" in ready(scheduler, "new")[1]
    assert "come to more than its own 6 example.com/gpu" in ready(scheduler, "research")[1]


def test_a_parent_that_names_no_guarantee_has_its_childrens(scheduler):
    scheduler.add(
        queue("research"), queue("a", 4, parent="research"), queue("b", 2, parent="research")
    )
    assert reports(scheduler)["research"].guaranteed == {GPU: 6}


def test_a_running_pods_charge_stays_whatever_is_relabelled(scheduler, start_sharing):
    scheduler.add(*gpu_nodes(1), queue("a"), queue("b"), namespace("ns", "a"), *team_pods("a", 1))
    scheduler.add(gpu_pod("by-namespace", namespace="ns"))
    scheduler.add(in_queue("a", gpu_pod("found-running", node="node-0")))
    for pod in ("a-0", "found-running"):
        scheduler.patch("Pod", pod, {"metadata": {"labels": {QUEUE_LABEL: "b"}}})
    scheduler.add(namespace("ns", "b"))
    assert used(scheduler) == {"a": 3}

    scheduler.delete("Pod", "found-running")
    successor = start_sharing()
    for kind in ("Node", "Namespace", "Pod", "Queue"):
        successor.add(*scheduler._cluster.objects(kind))
    assert used(successor) == {"a": 2}


def test_a_forged_annotation_buys_nothing(scheduler):
    forged = {CHARGED_TO: "rich", "pyscheduler.io/charged-as": "non-preemptible"}
    scheduler.add(*gpu_nodes(1), queue("a"), queue("rich", 8, namespaces=["rich"]))
    scheduler.add(*team_pods("a", 1, 4, annotations=forged))
    scheduler.add(gpu_pod("direct", 2, node="node-0", annotations={CHARGED_TO: "rich"}))
    scheduler.add(in_queue("rich", gpu_pod("labelled", 2, node="node-0")))
    scheduler.patch("Pod", "a-0", {"metadata": {"annotations": forged}})
    assert used(scheduler) == {"a": 4, "default": 4}
    scheduler.add(*team_pods("rich", 1, 8, namespace="rich"))
    assert len(evicted(scheduler)) == 3


def test_a_waiting_pod_follows_its_label_its_groups_and_its_namespaces(scheduler):
    scheduler.add(*gpu_nodes(1), queue("shut", limit=0), queue("open"), namespace("ns", "shut"))
    group, *members = gang("g", 2)
    scheduler.add(*team_pods("shut", 1), gpu_pod("p", namespace="ns"), in_queue("shut", group))
    scheduler.add(*members)
    assert not bound(scheduler)
    relabelled = {"metadata": {"labels": {QUEUE_LABEL: "open"}}}
    for count, (kind, name) in enumerate([("Pod", "shut-0"), ("Namespace", "ns")], 1):
        scheduler.patch(kind, name, relabelled)
        scheduler.advance(2)
        assert use(scheduler) == {"open": count}
    scheduler.patch("PodGroup", "g", relabelled)
    scheduler.advance(2)
    assert use(scheduler) == {"open": 4}


def test_the_members_of_a_gang_must_agree_on_their_queue(scheduler):
    group, first, second = gang("g", 2)
    scheduler.add(*gpu_nodes(1), queue("a"), group, in_queue("a", first), second)
    assert "its members differ in their queue" in scheduler.message("g-0")


def test_pods_left_in_a_queue_that_became_a_parent_give_way_to_its_children(scheduler):
    scheduler.add(*gpu_nodes(1), queue("dept", 8), *team_pods("dept", 8))
    scheduler.add(queue("team", 8, parent="dept"), *team_pods("team", 3))
    assert settle(scheduler) == 3
    assert used(scheduler) == {"dept": 8, "team": 3}


class TestLimits:
    def test_a_limit_holds_at_every_level_and_frees_up_as_pods_end(self, scheduler):
        teams = [queue("a", limit=3, parent="dept"), queue("b", 2, parent="dept")]
        scheduler.add(*gpu_nodes(2), queue("dept", limit=4), *teams, *team_pods("b", 2))
        scheduler.add(*team_pods("a", 5))
        assert use(scheduler) == {"a": 2, "b": 2}
        assert scheduler.reason("a-4") == "QuotaExceeded"
        why = 'queue "dept" would pass its limit of example.com/gpu: 1 asked, 4 used, 4 allowed'
        assert why in scheduler.message("a-4")
        for name in ("b-0", "b-1"):
            scheduler.delete("Pod", name)
        scheduler.advance(2)
        assert bound(scheduler) == {"a-0", "a-1", "a-2"}

    def test_a_resource_that_is_not_named_is_not_limited(self, scheduler):
        scheduler.add(*gpu_nodes(1), queue("a", limit={"cpu": "0"}), *team_pods("a", 8))
        assert use(scheduler) == {"a": 8}

    def test_a_gang_is_held_to_it_as_a_whole(self, scheduler):
        group, *members = gang("g", 3)
        scheduler.add(*gpu_nodes(1), queue("a", limit=4), *team_pods("a", 2))
        scheduler.add(in_queue("a", group), *members)
        assert "3 asked, 2 used, 4 allowed" in scheduler.message("g-0")
        scheduler.delete("Pod", "a-0")
        scheduler.advance(3)
        assert use(scheduler) == {"a": 4}

    def test_spare_members_stop_at_it(self, scheduler):
        group, *members = gang("g", 6)
        group["spec"]["minMember"] = 2
        scheduler.add(*gpu_nodes(1), queue("a", limit=4), in_queue("a", group), *members)
        assert use(scheduler) == {"a": 4}

    def test_the_number_of_pods_can_be_limited(self, scheduler):
        scheduler.add(*gpu_nodes(1), queue("a", limit={"pods": "3"}), *team_pods("a", 8))
        assert use(scheduler) == {"a": 3}

    def test_a_higher_priority_makes_room_under_it(self, scheduler):
        scheduler.add(*gpu_nodes(1), queue("a", limit=2), *team_pods("a", 2))
        scheduler.add(*team_pods("a", 1, first=2, priority=1))
        assert not scheduler.node_of("a-2")
        assert settle(scheduler) == 1
        assert scheduler.node_of("a-2")

    def test_a_victim_on_a_dead_node_stops_counting_after_its_grace_period(self, scheduler):
        scheduler.add(*gpu_nodes(1), queue("a", limit=1), *team_pods("a", 2))
        scheduler.patch("Pod", "a-0", {"metadata": {"deletionTimestamp": "2025-01-01T00:00:30Z"}})
        scheduler.advance(30)
        assert not scheduler.node_of("a-1")
        scheduler.advance(15)
        assert scheduler.node_of("a-1")


def peer_queue(api_version, name, spec, **fields):
    return {
        "apiVersion": api_version,
        "kind": "Queue",
        "metadata": {"name": name},
        "spec": spec,
    } | fields


class TestPeers:
    VOLCANO, KAI = "scheduling.volcano.sh/v1beta1", "scheduling.run.ai/v2"

    def test_volcanos_queues_and_pod_groups(self, scheduler):
        scheduler.add(
            *gpu_nodes(1),
            peer_queue(self.VOLCANO, "root", {}),
            peer_queue(self.VOLCANO, "a", {"parent": "root", "capability": {GPU: 7}}),
            peer_queue(self.VOLCANO, "b", {"parent": "root", "deserved": {GPU: 6}}),
        )
        named = {"scheduling.volcano.sh/queue-name": "a"}
        scheduler.add(*(gpu_pod(f"a-{n}", annotations=named) for n in range(8)))
        assert use(scheduler) == {"a": 7}
        scheduler.add(volcano_group("job", 6, queue="b"), *workers("job", 6))
        settle(scheduler)
        assert use(scheduler) == {"a": 2, "b": 6}
        assert "root" not in reports(scheduler)

    def test_volcanos_closed_and_unreclaimable_queues(self, scheduler):
        closed = peer_queue(self.VOLCANO, "shut", {}, status={"state": "Closed"})
        scheduler.add(*gpu_nodes(1), closed, peer_queue(self.VOLCANO, "a", {"reclaimable": False}))
        scheduler.add(queue("b", 4), *team_pods("shut", 1), *team_pods("a", 8))
        scheduler.add(*team_pods("b", 1))
        assert settle(scheduler) == 0
        assert "since it is closed" in scheduler.message("shut-0")

    def test_kais_queues_and_labels(self, scheduler):
        def kai_queue(name, parent="", **gpu):
            free = {"quota": -1, "limit": -1, "overQuotaWeight": 1}
            resources = {"cpu": free, "memory": free | {"limit": 1000}, "gpu": free | gpu}
            return peer_queue(self.KAI, name, {"parentQueue": parent, "resources": resources})

        def pods(name, labels):
            return [
                make_pod(f"{name}-{n}", resources={NVIDIA: 1}, labels=labels) for n in range(12)
            ]

        scheduler.add(*gpu_nodes(1, resources={NVIDIA: 12}), kai_queue("dept"))
        scheduler.add(
            kai_queue("default-queue", "dept"), kai_queue("a", "dept", quota=3, overQuotaWeight=2)
        )
        scheduler.add(*pods("unlabelled", {}))
        scheduler.add(*pods("a", {"kai.scheduler/queue": "a"}))
        settle(scheduler)
        assert use(scheduler, NVIDIA) == {"a": 9, "default-queue": 3}
        assert reports(scheduler)["a"].limit == {"memory": 10**9}

    def test_our_queue_wins_a_clash_of_names(self, scheduler):
        scheduler.add(peer_queue(self.VOLCANO, "a", {"capability": {GPU: 1}}), queue("a", limit=2))
        assert reports(scheduler)["a"].limit == {GPU: 2}


def test_a_profile_with_elastic_quotas_too_is_refused_with_the_reason():
    enabled = [{"name": "FairShare"}, {"name": "CapacityScheduling"}]
    with pytest.raises(ConfigError, match="may not be in one profile: each would take back"):
        InProcessScheduler(config={"profiles": [{"plugins": {"multiPoint": {"enabled": enabled}}}]})


def test_a_half_life_under_a_second_is_refused():
    with pytest.raises(ConfigError, match="usageHalfLife: must be at least 1 second"):
        InProcessScheduler(config=sharing_config(usageHalfLife="10ms"))
