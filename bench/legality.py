"""Checks where pods ended up. It shares no code with the scheduler that it judges.

It knows the forms that the workloads use: one namespace, plain containers, `matchLabels`, and
spread constraints that every selected pod carries, so that the final skew is what counts.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from decimal import Decimal
from functools import cache

from kubernetes.utils import parse_quantity

from pyscheduler.testing.client import Manifest

Rule = tuple[str, frozenset[tuple[str, str]]]  # a topology key and a selector

_amount = cache(parse_quantity)


def violations(nodes: list[Manifest], pods: list[Manifest], backlog: list[str]) -> list[str]:
    """What is wrong, given all the cluster's pods and the names of those that were pending."""
    by_name = {node["metadata"]["name"]: node for node in nodes}
    bound = [pod for pod in pods if pod["spec"].get("nodeName") in by_name]
    missing = set(backlog) - {pod["metadata"]["name"] for pod in bound}
    topology = _Topology(by_name, bound)
    return [
        *(f"{name} is on no node" for name in sorted(missing)),
        *_overfilled(by_name, bound),
        *_skewed(topology, bound),
        *_too_close(topology, bound),
    ]


def scattered_gangs(nodes: list[Manifest], pods: list[Manifest], levels: list[str]) -> list[str]:
    labels = {node["metadata"]["name"]: node["metadata"]["labels"] for node in nodes}
    domains = defaultdict(set)
    for pod in pods if levels else ():
        domain = tuple(map(labels.get(pod["spec"].get("nodeName"), {}).get, levels))
        domains[pod["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"]].add(domain)
    return [f"{gang} is in {len(used)} domains" for gang, used in domains.items() if len(used) > 1]


def uncharged(pods: list[Manifest]) -> Iterator[str]:
    """FairShare marks each pod that it binds, so this shows that it had its say."""
    for metadata in (pod["metadata"] for pod in pods):
        queue = metadata.get("labels", {}).get("pyscheduler.io/queue")
        if metadata.get("annotations", {}).get("pyscheduler.io/charged-to") != queue:
            yield f"{metadata['name']} is not charged to its queue, {queue}"


def device_violations(
    slices: list[Manifest], claims: list[Manifest], pods: list[Manifest]
) -> Iterator[str]:
    """Each pod's claim is named after it, and asks for one device of any kind, or for a share."""
    home, capacities = {}, {}
    for spec in (each["spec"] for each in slices):
        for device in spec["devices"]:
            key = spec["driver"], spec["pool"]["name"], device["name"]
            home[key] = spec["nodeName"]
            if device.get("allowMultipleAllocations"):
                capacities[key] = device["capacity"]
    by_name = {claim["metadata"]["name"]: claim for claim in claims}
    holders: dict[tuple[str, str, str], str] = {}
    consumed: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    for pod in pods:
        name = pod["metadata"]["name"]
        status = by_name[name].get("status", {})
        results = status.get("allocation", {}).get("devices", {}).get("results", ())
        given = [(each["driver"], each["pool"], each["device"]) for each in results]
        if [home.get(device, "nowhere") for device in given] != [pod["spec"].get("nodeName")]:
            yield f"{name} should have one device of its node, and has {given}"
        if [each["name"] for each in status.get("reservedFor", ())] != [name]:
            yield f"the claim of {name} is not reserved for it"
        for device, result in zip(given, results, strict=True):
            if device in capacities:
                [request] = by_name[name]["spec"]["devices"]["requests"]
                share = _amounts(request["exactly"]["capacity"]["requests"])
                consumed[device].update(share)
                if "shareID" not in result or _amounts(result.get("consumedCapacity", {})) != share:
                    yield f"the share of {name} is not the one it asked for, but {result}"
            elif holders.setdefault(device, name) != name:
                yield f"{'/'.join(device)} is given to both {holders[device]} and {name}"
    for device, total in consumed.items():
        for capacity, amount in total.items():
            if amount > _amount(whole := capacities[device][capacity]["value"]):
                yield f"{'/'.join(device)} has {whole} {capacity}, and its shares take {amount}"


def _amounts(quantities: dict[str, str]) -> dict[str, Decimal]:
    return {name: _amount(quantity) for name, quantity in quantities.items()}


class _Topology:
    def __init__(self, nodes: dict[str, Manifest], pods: list[Manifest]) -> None:
        self._labels = {name: node["metadata"].get("labels", {}) for name, node in nodes.items()}
        self._pods = pods
        self._by_label: dict[tuple[str, str], list[Manifest]] = defaultdict(list)
        for pod in pods:
            for label in pod["metadata"].get("labels", {}).items():
                self._by_label[label].append(pod)
        self._domains: dict[str, set[str]] = {}
        self._counts: dict[Rule, Counter[str | None]] = {}

    def domain(self, pod: Manifest, key: str) -> str | None:
        return self._labels[pod["spec"]["nodeName"]].get(key)

    def domains(self, key: str) -> set[str]:
        if key not in self._domains:
            self._domains[key] = {each[key] for each in self._labels.values() if key in each}
        return self._domains[key]

    def counts(self, rule: Rule) -> Counter[str | None]:
        """By domain, how many pods the rule selects."""
        if rule not in self._counts:
            fewest = min((self._by_label[label] for label in rule[1]), key=len, default=self._pods)
            selected = (pod for pod in fewest if _selects(rule, pod))
            self._counts[rule] = Counter(self.domain(pod, rule[0]) for pod in selected)
        return self._counts[rule]


def _rule(term: Manifest) -> Rule:
    if set(term["labelSelector"]) != {"matchLabels"}:
        raise ValueError(f"the legality check knows only matchLabels: {term}")
    return term["topologyKey"], frozenset(term["labelSelector"]["matchLabels"].items())


def _selects(rule: Rule, pod: Manifest) -> bool:
    return rule[1] <= pod["metadata"].get("labels", {}).items()


def _overfilled(nodes: dict[str, Manifest], pods: list[Manifest]) -> Iterator[str]:
    requested: dict[str, Counter[str]] = defaultdict(Counter)
    for pod in pods:
        total = requested[pod["spec"]["nodeName"]]
        total["pods"] += 1
        for container in pod["spec"]["containers"]:
            for resource, quantity in container["resources"].get("requests", {}).items():
                total[resource] += _amount(quantity)
    for name, total in requested.items():
        for resource, amount in total.items():
            allocatable = nodes[name]["status"]["allocatable"].get(resource, "0")
            if amount > _amount(allocatable):
                yield f"{name} has {allocatable} {resource} and its pods request {amount}"


def _skewed(topology: _Topology, pods: list[Manifest]) -> Iterator[str]:
    constraints = {
        (_rule(constraint), constraint["maxSkew"])
        for pod in pods
        for constraint in pod["spec"].get("topologySpreadConstraints", ())
        if constraint["whenUnsatisfiable"] == "DoNotSchedule"
    }
    for rule, max_skew in constraints:
        key, selector = rule
        counts = topology.counts(rule)
        if counts[None]:
            yield f"{dict(selector)} has pods on nodes without {key}"
        sizes = [counts[domain] for domain in topology.domains(key)] or [0]
        if (skew := max(sizes) - min(sizes)) > max_skew:
            yield f"{dict(selector)} has a skew of {skew} over {key}, above {max_skew}"


def _too_close(topology: _Topology, pods: list[Manifest]) -> Iterator[str]:
    for pod in pods:
        anti_affinity = pod["spec"].get("affinity", {}).get("podAntiAffinity", {})
        for term in anti_affinity.get("requiredDuringSchedulingIgnoredDuringExecution", ()):
            rule = _rule(term)
            domain = topology.domain(pod, rule[0])
            if domain is not None and topology.counts(rule)[domain] > _selects(rule, pod):
                yield f"{pod['metadata']['name']} shares {domain} with a pod that it must avoid"
