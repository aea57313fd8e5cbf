"""In a crowd, a deleted pod wakes each pod that it can help, by preemption too, and few more."""

import os
from random import Random

import pytest

from pyscheduler.testing import InProcessScheduler, make_node, make_pod
from tests.support.batch import (
    BATCH_PLUGINS,
    GPU,
    GROUP_LABEL,
    bound,
    evicted,
    gang,
    gpu_pod,
    pod_group,
    quota,
)
from tests.support.rules import ZONE, apart, budget, near, term

SEEDS = int(os.environ.get("HISTORY_SEEDS", "6"))
STRICT = [{"name": "DefaultPreemption", "args": {"respectDisruptionBudgets": True}}]
PROFILES = {"default": {}, "strict": {"pluginConfig": STRICT}, "batch": {"plugins": BATCH_PLUGINS}}


@pytest.fixture
def start(monkeypatch, pyscheduler_in_process):
    """As if hundreds of pods were parked. Victims stay until the test deletes them."""
    monkeypatch.setattr("pyscheduler.queue.parked._CROWD", 0)

    def start(profile="default"):
        scheduler = pyscheduler_in_process(config={"profiles": [PROFILES[profile]]})
        scheduler._cluster.graceful_deletion = True
        return scheduler

    return start


def gpu_node(name="a", gpus=1, **fields):
    return make_node(name, resources={GPU: gpus}, **fields)


def retries_when(scheduler, change, pod="p"):
    scheduler.advance(15)
    before = len(scheduler.attempts(pod))
    change()
    scheduler.advance(15)
    return len(scheduler.attempts(pod)) - before


def both_quotas(namespace, at_least):
    return quota(namespace, at_least) | {"spec": {"min": {GPU: str(at_least), "cpu": "100"}}}


VAIN = {
    "the GPU's holder is as important": ("default", [gpu_pod("holder", node="a", priority=9)], {}),
    "it may not preempt": ("default", [gpu_pod("holder", node="a")], {"preemptionPolicy": "Never"}),
    "a budget protects the holder": (
        "strict",
        [gpu_pod("holder", node="a", labels={"app": "db"}), budget("db", 0)],
        {},
    ),
    "a quota protects the holder": (
        "batch",
        [
            gpu_pod("holder", node="a", namespace="b"),
            both_quotas("b", 1),
            both_quotas("default", 1),
        ],
        {},
    ),
    "it is at its max": (
        "batch",
        [gpu_pod("holder", node="a", priority=9), quota("default", 1, 1)],
        {},
    ),
    "it wants another pool": (
        "default",
        [gpu_node("b", labels={"pool": "x"}), gpu_pod("holder", node="b", priority=9)],
        {"nodeSelector": {"pool": "x"}},
    ),
}


@pytest.mark.parametrize("how", ["deleted", "scaled down"])
@pytest.mark.parametrize(("profile", "objects", "fields"), VAIN.values(), ids=VAIN)
def test_freed_cpu_does_not_wake_a_pod_that_lacks_a_gpu(start, profile, objects, fields, how):
    scheduler = start(profile)
    scheduler.add(gpu_node(), *(make_pod(name, cpu=1, node="a") for name in "xy"), *objects)
    scheduler.add(gpu_pod("p", cpu=1, priority=9, **fields))
    change = {
        "deleted": lambda: scheduler.delete("Pod", "x"),
        "scaled down": lambda: scheduler.add(make_pod("x", cpu="100m", node="a")),
    }
    assert retries_when(scheduler, change[how]) == 0


def test_only_a_budget_that_is_in_the_way_wakes_a_preemptor(start):
    scheduler = start("strict")
    scheduler.add(gpu_node(), budget("db", 0), budget("other", 0))
    scheduler.add(gpu_pod("holder", node="a", labels={"app": "db"}), gpu_pod("p", priority=9))
    assert retries_when(scheduler, lambda: scheduler.add(budget("other", 1))) == 0
    scheduler.add(budget("db", 1))
    assert evicted(scheduler) == {"holder"}


def test_a_protected_pod_may_have_been_in_the_way_by_another_rule(start):
    scheduler = start("strict")
    scheduler.add(gpu_node(), budget("db", 0), make_pod("rival", node="a", labels={"app": "db"}))
    scheduler.add(gpu_pod("holder", node="a"), gpu_pod("p", priority=9, affinity=apart(term("db"))))
    assert retries_when(scheduler, lambda: scheduler.delete("Pod", "rival"))
    assert evicted(scheduler) == {"holder"}


def test_freed_cpu_lets_an_owner_reclaim_from_a_more_important_borrower(start):
    scheduler = start("batch")
    scheduler.add(gpu_node(), quota("default", 1), quota("b", 0))
    scheduler.add(make_pod("hog", namespace="free", cpu=4, node="a", priority=9))
    scheduler.add(gpu_pod("borrower", namespace="b", node="a", priority=9), gpu_pod("p", cpu=1))
    assert retries_when(scheduler, lambda: scheduler.delete("Pod", "free/hog"))
    assert evicted(scheduler) == {"borrower"}


@pytest.mark.parametrize(("its_min", "victims"), [(0, {"holder"}), (2, set())])
def test_freed_cpu_wakes_a_gang_only_if_it_can_reclaim_from_a_borrower(start, its_min, victims):
    """One member had enough CPU beside the hog, and two had not."""
    scheduler = start("batch")
    scheduler.add(gpu_node(gpus=2), quota("default", 2), quota("b", its_min))
    scheduler.add(make_pod("hog", namespace="b", cpu=3, node="a"))
    scheduler.add(gpu_pod("holder", 2, namespace="b", node="a"), *gang("g", 2, cpu=1))
    retries = retries_when(scheduler, lambda: scheduler.delete("Pod", "b/hog"), "g-0")
    assert (retries > 0, evicted(scheduler)) == (bool(victims), victims)


@pytest.mark.parametrize("thief", [{"node": "a"}, {}], ids=["bound there", "nominated there"])
def test_a_preemptor_whose_room_is_taken_looks_elsewhere(start, thief):
    scheduler = start()
    scheduler.add(gpu_node("a", labels={"pool": "x"}), gpu_node("b"))
    scheduler.add(gpu_pod("cheap", node="a"), gpu_pod("dear", node="b", priority=1))
    scheduler.add(gpu_pod("p", priority=5))
    scheduler.add(gpu_pod("thief", priority=9, nodeSelector={"pool": "x"}, **thief))
    assert evicted(scheduler) == {"cheap"}
    assert retries_when(scheduler, lambda: scheduler.delete("Pod", "cheap"))
    assert evicted(scheduler) == {"dear"}


def test_a_gang_hears_of_room_for_its_min_resources_on_any_node(start):
    scheduler = start("batch")
    scheduler.add(gpu_node(gpus=2), make_node("no-gpus"), make_pod("hog", cpu=4, node="no-gpus"))
    scheduler.add(pod_group("g", 2, minResources={"cpu": "6"}), *gang("g", 2)[1:])
    assert not bound(scheduler, "g-")
    assert retries_when(scheduler, lambda: scheduler.delete("Pod", "hog"), "g-0")
    assert bound(scheduler, "g-") == {"g-0", "g-1"}


def test_a_gang_hears_of_room_for_a_member_that_must_be_near_a_sibling(start):
    scheduler = start("batch")
    scheduler.add(gpu_node(zone="z"), gpu_pod("holder", node="a"), pod_group("g", 2))
    scheduler.add(make_node("b", zone="z", labels={"pool": "x"}), gpu_node("c", zone="far"))
    labels = {GROUP_LABEL: "g"}
    scheduler.add(
        make_pod("g-0", labels=labels | {"app": "launcher"}, nodeSelector={"pool": "x"}),
        gpu_pod("g-1", labels=labels, affinity=near(term("launcher", ZONE))),
    )
    assert not bound(scheduler, "g-")
    assert retries_when(scheduler, lambda: scheduler.delete("Pod", "holder"), "g-1")
    assert bound(scheduler, "g-") == {"g-0", "g-1"}


def test_a_gang_hears_of_a_port_that_is_freed_on_a_node_with_no_company_yet(start):
    def with_port(pod):
        pod["spec"]["containers"][0]["ports"] = [{"hostPort": 80}]
        return pod

    scheduler = start("batch")
    scheduler.add(make_node("a", zone="z"), make_node("b", zone="z", labels={"pool": "x"}))
    scheduler.add(*(with_port(make_pod(f"on-{node}", node=node)) for node in "ab"))
    scheduler.add(make_node("c", zone="far"), pod_group("g", 2))
    labels = {GROUP_LABEL: "g"}
    scheduler.add(
        make_pod("g-0", labels=labels | {"app": "launcher"}, nodeSelector={"pool": "x"}),
        with_port(make_pod("g-1", labels=labels, affinity=near(term("launcher", ZONE)))),
    )
    assert not bound(scheduler, "g-")
    assert retries_when(scheduler, lambda: scheduler.delete("Pod", "on-a"), "g-1")
    assert bound(scheduler, "g-") == {"g-0", "g-1"}


def test_a_run_of_vain_retries_does_not_hand_freed_room_to_a_lesser_pod(pyscheduler_in_process):
    scheduler = pyscheduler_in_process()
    scheduler.add(gpu_node(), gpu_pod("holder", node="a"))
    scheduler.add(*(gpu_pod(f"too-big-{n}", 2, priority=9) for n in range(70)))
    scheduler.add(gpu_pod("p", priority=9, preemptionPolicy="Never"), gpu_pod("low", namespace="b"))
    assert retries_when(scheduler, lambda: scheduler.delete("Pod", "holder"))
    assert bound(scheduler) == {"p"}


def any_pod(rng, name, **fields):
    return make_pod(
        name,
        namespace=rng.choice(["default", "default", "b", "free"]),
        cpu=rng.choice([1, 1, 2, 3]),
        resources={GPU: rng.choice([1, 1, 2])} if rng.random() < 0.6 else {},
        labels={"app": rng.choice(["db", "web", "cache"])},
        priority=rng.choice([0, 0, 5, 9]),
        **fields,
    )


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_after_any_deletion_retrying_every_pod_achieves_nothing(monkeypatch, profile, seed):
    monkeypatch.setattr("pyscheduler.queue.parked._CROWD", 0)
    rng = Random(seed)
    with InProcessScheduler(config={"profiles": [PROFILES[profile]]}, seed=seed) as scheduler:
        cluster, queue = scheduler._cluster, scheduler._offline.scheduler.queue
        scheduler.add(*(gpu_node(name, 3, cpu=6, labels={"pool": name}) for name in "abc"))
        scheduler.add(budget("db", 0), quota("default", rng.randrange(6), 6), quota("b", 4))
        scheduler.add(*(any_pod(rng, f"r{n}", node=rng.choice("abc")) for n in range(16)))
        rules = [{}, {}, {"nodeSelector": {"pool": "a"}}, {"preemptionPolicy": "Never"}]
        rules.append({"affinity": apart(term("db"))})
        scheduler.add(*(any_pod(rng, f"w{n}", **rng.choice(rules)) for n in range(8)))

        def state():
            return {
                p["metadata"]["name"]: p["spec"].get("nodeName") for p in cluster.objects("Pod")
            }

        def retry_all():
            """Whether that placed or evicted any pod."""
            before = state()
            queue.activate([queued.pod.uid for queued in queue])
            scheduler.advance(11)
            return state() != before

        for _ in range(10):
            while retry_all():  # a pod's arrival may make a borrower, and no event says so
                pass
            before = state()
            if not (running := [p for p in cluster.objects("Pod") if "nodeName" in p["spec"]]):
                break
            gone = rng.choice(running)["metadata"]
            scheduler.delete("Pod", f"{gone['namespace']}/{gone['name']}")
            scheduler.advance(11)
            del before[gone["name"]]
            assert state() != before or not retry_all(), f"after {gone['name']}"
