"""Answers that are kept through a run of replicas change nothing but the work that is done."""

import os
from collections import Counter
from random import Random

import numpy as np
import pytest

from pyscheduler.engine.profile.replicas import are_replicas
from pyscheduler.framework import ApiObject, Plugin, Pod, Resource, Reuse, Status
from pyscheduler.plugins import Coscheduling, NodeResourcesFit
from pyscheduler.testing import InProcessScheduler, make_node, make_pod
from tests.support.devices import device_class, gpus

ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
REUSED = "scheduler_replica_cycles_total"
GPU = "example.com/gpu"


def replicas(count, name="web", **spec):
    return [make_pod(f"{name}-{n}", labels={"app": name}, **spec) for n in range(count)]


def nodes(count, **fields):
    return [make_node(f"n{n}", **fields) for n in range(count)]


def any_node(rng, name):
    return make_node(
        name,
        cpu=rng.choice([2, 4, 7]),
        memory=rng.choice(["4Gi", "9Gi"]),
        pods=rng.choice([3, 110]),
        resources={GPU: rng.choice([0, 2])},
        zone=rng.choice(["a", "b", "c", None]),
        labels={"disk": rng.choice(["ssd", "hdd"])},
        taints=rng.choice([[], [], [], ["t:NoSchedule"], ["t:PreferNoSchedule"]]),
        unschedulable=rng.random() < 0.1,
        images=rng.choice([{}, {"web:1": 2**30}]),
    )


def any_workload(rng, name):
    def term(key):
        return {"labelSelector": {"matchLabels": {"app": name}}, "topologyKey": key}

    def spread(when):
        return [{**term(ZONE), "maxSkew": 1, "whenUnsatisfiable": when}]

    ssd = {"matchExpressions": [{"key": "disk", "operator": "In", "values": ["ssd"]}]}
    preferred = "preferredDuringSchedulingIgnoredDuringExecution"
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    rules = [
        {"nodeSelector": {"disk": "ssd"}},
        {"tolerations": [{"key": "t", "operator": "Exists"}]},
        {"topologySpreadConstraints": spread("DoNotSchedule")},
        {"topologySpreadConstraints": spread("ScheduleAnyway")},
        {"affinity": {"podAntiAffinity": {required: [term(HOST)]}}},
        {"affinity": {"podAffinity": {preferred: [{"weight": 9, "podAffinityTerm": term(ZONE)}]}}},
        {"affinity": {"nodeAffinity": {preferred: [{"weight": 9, "preference": ssd}]}}},
        {"resources": {GPU: 1}},
        {"image": "web:1"},
        {"containers": [{"name": "main", "ports": [{"hostPort": 80}]}]},
        {"priority": 10},
        {"priority": 20},
    ]
    spec = {key: value for rule in rng.sample(rules, 2) for key, value in rule.items()}
    size = {"cpu": rng.choice([None, "100m", "700m"]), "memory": rng.choice([None, "300Mi", "2Gi"])}
    return replicas(rng.choice([2, 5, 40]), name, **size, **spec)


def play(seed):
    """Returns all that each attempt saw, and how many of them reused answers."""
    rng, pods = Random(seed), []
    shape = [{"utilization": 0, "score": 3}, {"utilization": 70, "score": 10}]
    strategy = {
        "type": ["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"][seed % 3],
        "requestedToCapacityRatio": {"shape": shape},
    }
    with InProcessScheduler(
        args={"NodeResourcesFit": {"scoringStrategy": strategy}},
        kubernetes_version=rng.choice(["1.34", "1.37"]),
        graceful_deletion=rng.random() < 0.5,
    ) as scheduler:
        scheduler.add(*(any_node(rng, f"n{n}") for n in range(14)))
        for step in range(5):
            workload = any_workload(rng, f"app{step}")
            pods += [pod["metadata"]["name"] for pod in workload]
            scheduler.add(*workload[:-1])
            if rng.random() < 0.4:
                scheduler.add(any_node(rng, f"n{rng.randrange(16)}"))
            for name in rng.sample(pods, min(rng.choice([0, 1, 12]), len(pods))):
                if scheduler.find("Pod", name):
                    scheduler.delete("Pod", name)
            scheduler.add(workload[-1])
            scheduler.advance(11)
        seen = {name: (scheduler.attempts(name), scheduler.events(name)) for name in pods}
        return seen, scheduler.metric(REUSED)


@pytest.mark.parametrize("seed", range(int(os.environ.get("HISTORY_SEEDS", 6))))
def test_each_replica_is_judged_and_placed_as_it_would_be_by_itself(seed, monkeypatch):
    in_bulk, reused = play(seed)
    monkeypatch.setattr("pyscheduler.engine.profile.algorithm.join_run", lambda *_: None)
    one_by_one, not_reused = play(seed)

    assert in_bulk == one_by_one
    assert reused > not_reused == 0


class Counting(Plugin):
    """Keeps to two pods a node, and prefers the emptiest."""

    def __init__(self):
        self.calls = Counter()

    def pre_filter(self, state, pod):
        self.calls["pre_filter"] += 1
        state[self] = "noted"

    def filter_nodes(self, state, pod, nodes):
        self.calls["filter_nodes"] += 1
        yield nodes.requested("pods") >= 2, Status.unschedulable("two are enough")

    def score_nodes(self, state, pod, nodes):
        self.calls["score_nodes"] += 1
        return np.maximum(100 - 50 * nodes.requested("pods"), 0)

    def reserve(self, state, pod, node_name):
        self.calls[state[self]] += 1


class Consenting(Counting):
    def reuse_for_replicas(self, pod):
        return Reuse(
            passes=lambda node: node.requested("pods") < 2,
            score=lambda node: max(100 - 50 * node.requested("pods"), 0),
        )


class Heir(Consenting):
    pass


class Awaiting(Counting):
    reuse_for_replicas = Consenting.reuse_for_replicas

    async def pre_filter(self, state, pod):
        return super().pre_filter(state, pod)


class NodeByNode(Counting):
    reuse_for_replicas = Consenting.reuse_for_replicas

    def filter(self, state, pod, node):
        return None


class Stateful(Counting):
    reuse_for_replicas = Consenting.reuse_for_replicas

    def add_pod(self, state, pod, other, node):
        return None


@pytest.mark.parametrize("plugin", [Counting, Heir, Awaiting, NodeByNode, Stateful])
def test_a_plugin_that_has_not_consented_or_cannot_is_asked_about_every_replica(start, plugin):
    scheduler = start(plugin)
    scheduler.add(*nodes(30), *replicas(20))

    assert set(scheduler.plugin(plugin).calls.values()) == {20}
    assert scheduler.metric(REUSED) == 19


def test_a_subclass_of_a_built_in_plugin_is_asked_about_every_replica(start):
    class NotTheLast(NodeResourcesFit):
        def filter_nodes(self, state, pod, nodes):
            yield np.full(len(nodes), pod.name == "web-4"), Status.unschedulable("not that one")

    scheduler = start(NotTheLast)
    scheduler.add(*nodes(2), *replicas(5))

    assert [bool(scheduler.node_of(f"web-{n}")) for n in range(5)] == [True] * 4 + [False]


def test_a_plugin_that_consents_is_spared_and_its_state_reaches_each_replica(start):
    scheduler = start(Consenting)
    scheduler.add(*nodes(30), *replicas(20))

    spared = dict.fromkeys(["pre_filter", "filter_nodes", "score_nodes"], 2)
    assert scheduler.plugin(Consenting).calls == {**spared, "noted": 20}
    assert len({scheduler.node_of(f"web-{n}") for n in range(20)}) == 20


def test_a_node_that_fills_up_is_refused_with_the_plugins_own_reason(start):
    scheduler = start(Consenting)
    scheduler.add(*nodes(2), *replicas(5))
    assert scheduler.message("web-4") == "0/2 nodes are available: 2 two are enough."

    scheduler.delete("Pod", "web-0")
    scheduler.advance(2)
    assert scheduler.node_of("web-4")


def test_a_plugin_may_withhold_its_consent_for_one_replica(start):
    class Pin(Plugin):
        def filter_nodes(self, state, pod, nodes):
            if name := pod.annotations.get("pin"):
                yield ~nodes.named([name]), Status.unresolvable("pinned elsewhere")

        def reuse_for_replicas(self, pod):
            return None if "pin" in pod.annotations else Reuse()

    scheduler, pods = start(Pin), replicas(5)
    pods[3]["metadata"]["annotations"] = {"pin": "n2"}
    scheduler.add(*nodes(3), *pods)

    assert [len(scheduler.attempts(f"web-{n}")[0].feasible) for n in range(5)] == [3, 3, 3, 1, 3]


def test_scores_follow_many_nodes_that_change_at_once(start):
    scheduler, pods = start(), replicas(3, cpu=1)
    scheduler.add(*nodes(12), *pods[:2])
    scheduler.add(*(make_pod(f"other-{n}", cpu=2, node=f"n{n}") for n in range(11)), pods[2])

    scores = scheduler.attempts("web-2")[0].scores["NodeResourcesFit"]
    assert all(scores["n11"] > scores[f"n{n}"] for n in range(11))
    assert scheduler.metric(REUSED) == 2


def test_scores_of_gpus_that_come_from_devices_are_not_kept(start):
    strategy = {"type": "MostAllocated", "resources": [{"name": GPU}]}
    args = {"NodeResourcesFit": {"scoringStrategy": strategy}}
    scheduler = start(args=args, kubernetes_version="1.37")
    scheduler.add(*nodes(2), device_class(extendedResourceName=GPU), gpus("n0", 4), gpus("n1", 4))
    scheduler.add(*replicas(4, resources={GPU: 1}))

    scores = [scheduler.attempts(f"web-{n}")[0].scores["NodeResourcesFit"] for n in range(4)]
    assert [max(each.values()) for each in scores] == [25, 50, 75, 100]


def test_a_host_port_keeps_replicas_apart(start):
    scheduler = start()
    containers = [{"name": "main", "ports": [{"hostPort": 80}]}]
    scheduler.add(*nodes(3), *replicas(5, containers=containers))

    placed = Counter(scheduler.node_of(f"web-{n}") for n in range(5))
    assert placed == {"n0": 1, "n1": 1, "n2": 1, None: 2}


def test_members_that_are_confined_to_a_rack_see_its_own_nodes_rejections(start):
    sorted_by_gang = {"queueSort": {"disabled": [{"name": "PrioritySort"}]}}
    scheduler = start(Coscheduling, points=sorted_by_gang)
    racks = {"a1": "a", "a2": "a", "b1": "b", "b2": "b", "b3": "b", "b4": "b", "b5": "b"}
    for name, rack in racks.items():
        taints = ["t:NoSchedule"] if name in ("a1", "b5") else []
        scheduler.add(make_node(name, labels={"rack": rack}, taints=taints))
    annotations = {"pyscheduler.io/gang-size": "4", "pyscheduler.io/required-topology": "rack"}
    members = replicas(4, cpu=4, annotations=annotations)
    for member in members:
        owner = {"apiVersion": "example.com/v1", "kind": "Job", "name": "web", "uid": "web"}
        member["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    scheduler.add(*members)

    assert {scheduler.node_of(f"web-{n}") for n in range(4)} == {"b1", "b2", "b3", "b4"}
    assert scheduler.metric(REUSED) == 3


def test_a_refusal_by_pre_filter_reads_the_same_for_each_replica():
    class Closed(Plugin):
        def pre_filter(self, state, pod):
            state[self] = Status.unschedulable("the namespace is closed")
            return state[self]

        def filter_nodes(self, state, pod, nodes):
            return state[self]

        def reuse_for_replicas(self, pod):
            return Reuse()

    with InProcessScheduler(Closed) as scheduler:
        scheduler.add(*nodes(2), make_pod("low", node="n0"), *replicas(3, priority=10))

        assert "closed" in scheduler.message("web-0")
        assert scheduler.message("web-2") == scheduler.message("web-0")


def test_an_array_of_requests_that_a_plugin_holds_shows_the_assumed_pod(start):
    class Holding(Plugin):
        seen = ()

        def filter_nodes(self, state, pod, nodes):
            state[self] = nodes.requested("cpu")

        def reserve(self, state, pod, node_name):
            self.seen += (int(state[self].sum()),)

    scheduler = start(Holding)
    scheduler.add(*nodes(2), make_pod("first", cpu=1, node="n0"), *replicas(3, cpu=1))

    assert scheduler.plugin(Holding).seen == (2000, 3000, 4000)


def test_a_run_ends_when_a_watched_object_changes(start):
    class Closed(Plugin):
        def __init__(self):
            self.maps = self.handle.watch(
                Resource("v1", "ConfigMap", "configmaps", ApiObject.from_json)
            )

        def filter_nodes(self, state, pod, nodes):
            yield nodes.named(each.name for each in self.maps.values()), Status.unresolvable("shut")

        def reuse_for_replicas(self, pod):
            return Reuse()

    scheduler, pods = start(Closed), replicas(5)
    scheduler.add(*nodes(2), *pods[:3])
    metadata = {"name": "n1", "namespace": "default"}
    scheduler.add({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}, *pods[3:])

    assert [len(scheduler.attempts(f"web-{n}")[0].feasible) for n in range(5)] == [2, 2, 2, 1, 1]


@pytest.mark.parametrize(
    "reuse",
    [
        lambda: 1 / 0,
        lambda: True,
        lambda: Reuse(passes=lambda node: 1 / 0, score=lambda node: 1 / 0),
        lambda: Reuse(passes=lambda node: False, score=lambda node: 101),
        lambda: Reuse(passes=lambda node: False, score=lambda node: None),
    ],
)
def test_a_broken_consent_is_logged_and_the_plugin_is_asked_as_usual(start, logged, reuse):
    class Broken(Counting):
        def reuse_for_replicas(self, pod):
            return reuse()

    scheduler = start(Broken)
    scheduler.add(*nodes(3), *replicas(7))

    placed = Counter(scheduler.node_of(f"web-{n}") for n in range(7))
    assert placed == {"n0": 2, "n1": 2, "n2": 2, None: 1}
    assert "Plugin failed" in logged()


def test_an_error_is_not_kept_so_each_replica_reports_it(start):
    class Failing(Plugin):
        def filter_nodes(self, state, pod, nodes):
            return Status.error("no answer")

        def reuse_for_replicas(self, pod):
            return Reuse()

    scheduler = start(Failing)
    scheduler.add(*nodes(2), *replicas(3))

    assert [scheduler.reason(f"web-{n}") for n in range(3)] == ["SchedulerError"] * 3


def test_what_a_hook_tries_out_in_a_what_if_leaves_no_trace_in_the_run(start):
    class Curious(Plugin):
        async def pre_filter(self, state, pod):
            if not self.handle.in_what_if:
                with self.handle.what_if() as trial:
                    for n in range(3):
                        await trial.place(Pod.from_dict(with_uid(make_pod(f"x{n}", cpu=2))))

    def with_uid(pod):
        return pod | {"metadata": pod["metadata"] | {"uid": pod["metadata"]["name"]}}

    scheduler = start(Curious)
    scheduler.add(*nodes(2), *replicas(4, cpu=2))

    assert [len(scheduler.attempts(f"web-{n}")[0].feasible) for n in range(4)] == [2, 2, 2, 1]


def test_a_pod_with_a_claim_for_extended_resources_is_no_replica():
    pod = make_pod("web")
    claimed = pod | {"status": {"extendedResourceClaimStatus": {"resourceClaimName": "gpus"}}}
    assert not are_replicas(Pod.from_dict(pod), Pod.from_dict(claimed))
    assert not are_replicas(Pod.from_dict(claimed), Pod.from_dict(pod))


def claim(name):
    return {"name": "data", "persistentVolumeClaim": {"claimName": name}}


@pytest.mark.parametrize(
    ("one", "other", "are_alike"),
    [
        ({"labels": {"index": "0"}}, {"labels": {"index": "1"}}, True),
        ({"volumes": [{"name": "token-a"}]}, {"volumes": [{"name": "token-b"}]}, True),
        ({"volumes": [claim("a")]}, {"volumes": [claim("b")]}, True),
        ({"volumes": [claim("a")]}, {"volumes": [{"name": "data"}]}, False),
        ({"volumes": [{"name": "v", "ephemeral": {}}]}, {"volumes": [{"name": "v"}]}, False),
        ({"resourceClaims": [{"name": "gpu"}]}, {}, False),
        ({"namespace": "a"}, {"namespace": "b"}, False),
        ({"cpu": 1}, {"cpu": 2}, False),
        ({"image": "a"}, {"image": "b"}, False),
        ({"nodeSelector": {"disk": "ssd"}}, {}, False),
    ],
)
def test_which_pods_are_replicas(one, other, are_alike):
    pods = [Pod.from_dict(make_pod("web", **each)) for each in (one, other)]
    assert are_replicas(*pods) is are_alike
