"""The backlogs. To add one, write a function of (rng, scale) and list it in WORKLOADS."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import cycle
from random import Random
from uuid import UUID

from pyscheduler.testing.client import Manifest

SCHEDULER_NAME = "pyscheduler"
HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
ZONES = 3
BLOCK, RACK = "example.com/block", "example.com/rack"
ONE_DOMAIN = "pyscheduler.io/required-topology"
POOL = "example.com/pool"
QUEUE_LABEL = "pyscheduler.io/queue"
BACKLOG_LABEL = "backlog"
DRIVER = "gpu.example.com"
SHARE = {"memory": "16Gi"}
SHARE_GATE = "DRAConsumableCapacity"


@dataclass
class Workload:
    nodes: list[Manifest]
    pending: list[Manifest]
    placed: list[Manifest] = field(default_factory=list)
    priority_classes: list[Manifest] = field(default_factory=list)
    victims: dict[str, list[str]] = field(default_factory=dict)
    """By node, the pods that must go before it takes a pending one."""
    plugin: str = ""
    """One of bench/plugins, which pyscheduler alone runs."""
    refused_by_plugin: set[str] = field(default_factory=set)
    """The nodes that it must leave empty."""
    gangs: list[Manifest] = field(default_factory=list)
    """PodGroups, which only pyscheduler heeds."""
    topology_levels: list[str] = field(default_factory=list)
    """If there are any, each gang must stay in one domain of the last."""
    queues: list[Manifest] = field(default_factory=list)
    """Queues, which only pyscheduler heeds."""
    devices: dict[str, list[Manifest]] = field(default_factory=dict)
    """By kind, the objects of dynamic resource allocation. A claim is named after its pod."""
    feature_gates: list[str] = field(default_factory=list)
    """For the API server and kube-scheduler. pyscheduler needs none."""

    def plan(self) -> list[Manifest]:
        """A legal outcome for the floor: round robin, with each application's pods in a row."""
        by_application = sorted(self.pending, key=lambda pod: pod["metadata"]["labels"]["app"])
        plan = []
        for index, pod in enumerate(by_application):
            node = self.nodes[index % len(self.nodes)]["metadata"]["name"]
            victims = self.victims.get(node, [])
            plan.append({"pod": pod["metadata"]["name"], "node": node, "victims": victims})
            if self.devices:
                result = {"request": "gpu", "driver": DRIVER, "pool": node}
                plan[-1]["device"] = result | self._device(index)
        return plan

    def _device(self, index: int) -> Manifest:
        if SHARE_GATE in self.feature_gates:
            return {"device": "gpu-0", "shareID": str(UUID(int=index)), "consumedCapacity": SHARE}
        return {"device": f"gpu-{index // len(self.nodes)}"}


def plain(rng: Random, scale: float) -> Workload:
    """Pods with requests and nothing else."""
    return _one_application(rng, scale, {})


def python_filter(rng: Random, scale: float) -> Workload:
    """The plain backlog, with a per-node Python filter that refuses one node in ten."""
    workload = plain(rng, scale)
    workload.plugin = "RequirePool"
    for pod in workload.pending:
        pod["metadata"]["annotations"] = {POOL: "general"}
    for index, node in enumerate(workload.nodes, 1):
        node["metadata"]["labels"][POOL] = "general" if index % 10 else "spare"
        if not index % 10:
            workload.refused_by_plugin.add(node["metadata"]["name"])
    return workload


def gangs(rng: Random, scale: float) -> Workload:
    """The plain backlog as 100 interleaved gangs of 50."""
    workload = plain(rng, scale)
    count = _scaled(100, scale)
    for number in range(count):
        members = workload.pending[number::count]
        for pod in members:
            pod["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] = f"gang-{number}"
        metadata = {"name": f"gang-{number}", "namespace": "default"}
        group = {"kind": "PodGroup", "metadata": metadata, "spec": {"minMember": len(members)}}
        workload.gangs.append({"apiVersion": "scheduling.x-k8s.io/v1alpha1", **group})
    return workload


def racks(rng: Random, scale: float) -> Workload:
    """Those gangs, each bound to one of 80 racks. Eight blocks use the same ten rack names."""
    workload = gangs(rng, scale)
    workload.topology_levels = [BLOCK, RACK]
    for index, node in enumerate(workload.nodes):
        block, rack = divmod(index * _scaled(80, scale) // len(workload.nodes), 10)
        node["metadata"]["labels"] |= {BLOCK: f"b{block}", RACK: f"r{rack}"}
    for pod in workload.pending:
        pod["metadata"]["annotations"] = {ONE_DOMAIN: RACK}
    return workload


def queues(rng: Random, scale: float) -> Workload:
    """The plain backlog, interleaved over 500 teams in 50 departments in 5 divisions.

    Each team asks for more than its guarantee and for less than its limit.
    """
    workload = plain(rng, scale)
    teams = _scaled(500, scale)
    for index, pod in enumerate(workload.pending):
        pod["metadata"]["labels"][QUEUE_LABEL] = f"team-{index % teams}"
    parent = ""
    for level, size in (("division", 100), ("department", 10), ("team", 1)):
        for number in range(math.ceil(teams / size)):
            spec = {
                "namespaces": ["default"],
                "guaranteed": {"cpu": str(size), "memory": f"{2 * size}Gi"},
                "limit": {"cpu": str(4 * size), "memory": f"{8 * size}Gi"},
                "weight": rng.randint(1, 4),
                **({"parent": f"{parent}-{number // 10}"} if parent else {}),
            }
            queue = {"kind": "Queue", "metadata": {"name": f"{level}-{number}"}, "spec": spec}
            workload.queues.append({"apiVersion": "pyscheduler.io/v1alpha1", **queue})
        parent = level
    return workload


def zone_spread(rng: Random, scale: float) -> Workload:
    """One application, held within one pod of even across the zones."""
    return _one_application(rng, scale, _spread("web"))


def anti_affinity(rng: Random, scale: float) -> Workload:
    """One application, at most one pod to a host."""
    return _one_application(rng, scale, {"affinity": _apart("web")})


def preferred_affinity(rng: Random, scale: float) -> Workload:
    """One application whose pods prefer to share hosts."""
    return _one_application(rng, scale, {"affinity": _near("web")})


def mixed(rng: Random, scale: float) -> Workload:
    """500 interleaved applications that use all of the above. No two requests are alike."""
    pods = _mixed_pods(rng, _scaled(5000, scale), _scaled(500, scale))
    return Workload(_assorted_nodes(rng, len(pods)), pods)


def crowded(rng: Random, scale: float) -> Workload:
    """1,000 mixed pods onto 5,000 nodes that hold 150,000, in applications of 30.

    Of every ten resident applications two spread over zones, one keeps to a pod a host, one
    does both, and one prefers the hosts of one of the pending applications.
    """
    nodes, arriving = _assorted_nodes(rng, _scaled(5000, scale)), _scaled(100, scale)
    workload = Workload(nodes, _mixed_pods(rng, _scaled(1000, scale), arriving))
    # Taking each zone's nodes in turn keeps every application even, and on different hosts.
    zones = [cycle(nodes[zone::ZONES]) for zone in range(min(ZONES, len(nodes)))]
    replicas = min(30, len(nodes))
    for number in range(30 * len(nodes) // replicas):
        app = f"resident-{number}"
        rules = [
            *[{}] * 5,
            *[_spread(app)] * 2,
            {"affinity": _apart(app)},
            {**_spread(app), "affinity": _apart(app)},
            {"affinity": _near(f"app-{rng.randrange(arriving)}")},
        ][number % 10]
        cpu, memory = f"{rng.randrange(20, 200)}m", f"{rng.randrange(64, 768)}Mi"
        labels = {
            "team": f"team-{number % 50}",
            "tier": rng.choice(("frontend", "backend", "cache", "batch")),
            "pod-template-hash": f"{rng.getrandbits(40):010x}",
        }
        for replica in range(replicas):
            host = next(zones[replica % len(zones)])["metadata"]["name"]
            pod = _pod(f"{app}-{replica}", app, cpu, memory, {**rules, "nodeName": host})
            pod["metadata"]["labels"] |= labels
            workload.placed.append(pod)
    return workload


def preemption(_rng: Random, scale: float) -> Workload:
    """1,000 full nodes, and 1,000 pods that each need three of a node's four pods gone."""
    count = _scaled(1000, scale)
    urgent = {"kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 1000}
    workload = Workload([_node(i, cpus=4) for i in range(count)], [], priority_classes=[urgent])
    for index, node in enumerate(workload.nodes):
        host = node["metadata"]["name"]
        # With no grace period an evicted pod is gone at once, with no kubelet.
        spec = {"nodeName": host, "terminationGracePeriodSeconds": 0}
        names = [f"filler-{index}-{slot}" for slot in range(4)]
        workload.placed += [_pod(name, "filler", "1", "1Gi", spec) for name in names]
        workload.victims[host] = names[:3]
        workload.pending.append(
            _pod(f"pod-{index}", "urgent", "3", "1Gi", {"priorityClassName": "urgent"})
        )
    return workload


def devices(rng: Random, scale: float) -> Workload:
    """500 nodes with 8 devices each, no two alike, and 2,000 pods with a claim for one."""
    return _claimants(rng, scale, cards=8, of_card={}, of_request={})


def shares(rng: Random, scale: float) -> Workload:
    """500 nodes with a card each, and 2,000 pods with a claim for a fifth of one."""
    # One card, since kube-scheduler 1.34 takes a whole slice for full once its first card is.
    shared = {"allowMultipleAllocations": True, "capacity": {"memory": {"value": "80Gi"}}}
    share = {"capacity": {"requests": SHARE}}
    workload = _claimants(rng, scale, cards=1, of_card=shared, of_request=share)
    workload.feature_gates = [SHARE_GATE]
    return workload


WORKLOADS: dict[str, Callable[[Random, float], Workload]] = {
    "plain": plain,
    "python-filter": python_filter,
    "gangs": gangs,
    "racks": racks,
    "queues": queues,
    "zone-spread": zone_spread,
    "anti-affinity": anti_affinity,
    "preferred-affinity": preferred_affinity,
    "mixed": mixed,
    "preemption": preemption,
    "devices": devices,
    "shares": shares,
    "crowded": crowded,
}


def _scaled(count: int, scale: float) -> int:
    return max(1, round(count * scale))


def _one_application(rng: Random, scale: float, rules: Manifest) -> Workload:
    count = _scaled(5000, scale)
    pods = [_pod(f"pod-{index}", "web", "250m", "512Mi", rules) for index in range(count)]
    return Workload(_assorted_nodes(rng, count), pods)


def _claimants(
    rng: Random, scale: float, cards: int, of_card: Manifest, of_request: Manifest
) -> Workload:
    nodes = _assorted_nodes(rng, _scaled(500, scale))
    selector = {"cel": {"expression": f'device.driver == "{DRIVER}"'}}
    classes = [_of_devices("DeviceClass", "gpu", {"selectors": [selector]})]
    slices = []
    for name in (node["metadata"]["name"] for node in nodes):
        gpus = [
            {"name": f"gpu-{n}", "attributes": {"uuid": {"string": f"{name}-{n}"}}, **of_card}
            for n in range(cards)
        ]
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": DRIVER, "nodeName": name, "pool": pool, "devices": gpus}
        slices.append(_of_devices("ResourceSlice", name, spec))
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu", **of_request}}
    pods, claims = [], []
    for name in (f"pod-{index}" for index in range(4 * len(nodes))):
        claims.append(_of_devices("ResourceClaim", name, {"devices": {"requests": [request]}}))
        entries = [{"name": "gpu", "resourceClaimName": name}]
        pods.append(_pod(name, "trainer", "250m", "512Mi", {"resourceClaims": entries}))
    objects = {"DeviceClass": classes, "ResourceSlice": slices, "ResourceClaim": claims}
    return Workload(nodes, pods, devices=objects)


def _mixed_pods(rng: Random, count: int, applications: int) -> list[Manifest]:
    pods = []
    for index, memory in enumerate(rng.sample(range(64 << 10, 2 << 20), count)):
        number = index % applications
        app, peer = f"app-{number}", f"app-{(number + 1) % applications}"
        rules = [
            {},
            _spread(app),
            {"affinity": _apart(app)},
            {"affinity": _near(app)},
            {**_spread(app), "affinity": _apart(app) | _near(peer)},
        ]
        cpu = f"{rng.randrange(50, 1000)}m"
        pods.append(_pod(f"pod-{index}", app, cpu, f"{memory}Ki", rules[number % len(rules)]))
    return pods


def _assorted_nodes(rng: Random, count: int) -> list[Manifest]:
    return [_node(index, cpus=rng.choice((8, 16, 32))) for index in range(count)]


def _node(index: int, cpus: int) -> Manifest:
    name = f"node-{index}"
    resources = {"cpu": str(cpus), "memory": f"{4 * cpus}Gi", "pods": "110"}
    return {
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOST: name, ZONE: f"zone-{index % ZONES}"}},
        "status": {"capacity": resources, "allocatable": resources},
    }


def _pod(name: str, app: str, cpu: str, memory: str, spec: Manifest) -> Manifest:
    labels = {"app": app} if "nodeName" in spec else {"app": app, BACKLOG_LABEL: "true"}
    resources = {"requests": {"cpu": cpu, "memory": memory}}
    container = {"name": "main", "image": "pause:3.10", "resources": resources}
    return {
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "labels": labels},
        "spec": {"schedulerName": SCHEDULER_NAME, "containers": [container], **spec},
    }


def _of_devices(kind: str, name: str, spec: Manifest) -> Manifest:
    return {"kind": kind, "metadata": {"name": name}, "spec": spec}


def _term(app: str, topology_key: str) -> Manifest:
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": topology_key}


def _spread(app: str) -> Manifest:
    constraint = {**_term(app, ZONE), "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [constraint]}


def _apart(app: str) -> Manifest:
    terms = [_term(app, HOST)]
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}


def _near(app: str) -> Manifest:
    terms = [{"weight": 50, "podAffinityTerm": _term(app, HOST)}]
    return {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}
