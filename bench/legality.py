"""Checks where pods ended up. It shares no code with the scheduler that it judges.

It knows the forms that the workloads use: pods with unique names and plain containers,
`matchLabels`, affinity to pods that were there before, and spread constraints that every selected
pod carries, so that the final skew is what counts.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from kubernetes.utils import parse_quantity

from pyscheduler.testing.client import Manifest

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

_amount = cache(parse_quantity)


class Rule(NamedTuple):
    topology_key: str
    labels: frozenset[tuple[str, str]]
    namespaces: frozenset[str]


def violations(
    nodes: list[Manifest],
    pods: list[Manifest],
    backlog: list[str],
    namespaces: Sequence[Manifest] = (),
) -> list[str]:
    """What is wrong, given all the cluster's pods and the names of those that were pending."""
    by_name = {node["metadata"]["name"]: node for node in nodes}
    bound = [pod for pod in pods if pod["spec"].get("nodeName") in by_name]
    missing = set(backlog) - {pod["metadata"]["name"] for pod in bound}
    topology = _Topology(by_name, bound, namespaces)
    return [
        *(f"{name} is on no node" for name in sorted(missing)),
        *_overfilled(by_name, bound),
        *_skewed(topology, bound),
        *_too_close(topology, bound),
        *_too_far(topology, bound),
    ]


def disturbed(bystanders: list[Manifest], pods: list[Manifest]) -> Iterator[str]:
    """A bystander that had a node must still be there, and one that had none must still wait."""
    by_name = {pod["metadata"]["name"]: pod for pod in pods}
    for before in bystanders:
        name = before["metadata"]["name"]
        if name not in by_name:
            yield f"{name} is gone"
        elif (node := by_name[name]["spec"].get("nodeName")) != before["spec"].get("nodeName"):
            yield f"{name} should not be on {node}"
        elif nominated := by_name[name].get("status", {}).get("nominatedNodeName"):
            yield f"{name} should not be nominated for {nominated}"


def volume_violations(
    nodes: list[Manifest], storage: dict[str, list[Manifest]], pods: list[Manifest]
) -> Iterator[str]:
    """All claims are in one namespace, and each is bound to a CSI volume with node affinity."""
    labels = {node["metadata"]["name"]: node["metadata"]["labels"] for node in nodes}
    volumes, claims, csi_nodes = (
        {each["metadata"]["name"]: each["spec"] for each in storage[kind]}
        for kind in ("PersistentVolume", "PersistentVolumeClaim", "CSINode")
    )
    attached: dict[tuple[str, str], set[str]] = defaultdict(set)
    for pod in (each for each in pods if each["spec"].get("nodeName") in labels):
        node = pod["spec"]["nodeName"]
        for mount in pod["spec"].get("volumes", ()):
            volume = volumes[claims[mount["persistentVolumeClaim"]["claimName"]]["volumeName"]]
            attached[node, volume["csi"]["driver"]].add(volume["csi"]["volumeHandle"])
            terms = volume["nodeAffinity"]["required"]["nodeSelectorTerms"]
            if not any(_admits(term, labels[node]) for term in terms):
                yield f"{pod['metadata']['name']} cannot reach its volume from {node}"
    for (node, driver), handles in attached.items():
        limits = {each["name"]: each["allocatable"]["count"] for each in csi_nodes[node]["drivers"]}
        if len(handles) > limits[driver]:
            yield f"{node} can attach {limits[driver]} of {driver}, and has {len(handles)}"


def _admits(term: Manifest, labels: dict[str, str]) -> bool:
    if any(each["operator"] != "In" for each in term["matchExpressions"]):
        raise ValueError(f"the legality check knows only the operator In: {term}")
    return all(labels.get(each["key"]) in each["values"] for each in term["matchExpressions"])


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
    def __init__(
        self, nodes: dict[str, Manifest], pods: list[Manifest], namespaces: Sequence[Manifest]
    ) -> None:
        self._labels = {name: node["metadata"].get("labels", {}) for name, node in nodes.items()}
        self._pods = pods
        self._namespaces = [each["metadata"] for each in namespaces]
        self._by_label: dict[tuple[str, str], list[Manifest]] = defaultdict(list)
        for pod in pods:
            for label in pod["metadata"].get("labels", {}).items():
                self._by_label[label].append(pod)
        self._domains: dict[str, set[str]] = {}
        self._counts: dict[Rule, Counter[str | None]] = {}

    def rule(self, pod: Manifest, term: Manifest) -> Rule:
        namespaces = {pod["metadata"]["namespace"]}
        if "namespaceSelector" in term:
            wanted = _match_labels(term["namespaceSelector"])
            namespaces = {
                each["name"] for each in self._namespaces if wanted <= each["labels"].items()
            }
        return Rule(
            term["topologyKey"], _match_labels(term["labelSelector"]), frozenset(namespaces)
        )

    def domain(self, pod: Manifest, key: str) -> str | None:
        return self._labels[pod["spec"]["nodeName"]].get(key)

    def domains(self, key: str) -> set[str]:
        if key not in self._domains:
            self._domains[key] = {each[key] for each in self._labels.values() if key in each}
        return self._domains[key]

    def counts(self, rule: Rule) -> Counter[str | None]:
        """By domain, how many pods the rule selects."""
        if rule not in self._counts:
            candidates = (self._by_label[label] for label in rule.labels)
            fewest = min(candidates, key=len, default=self._pods)
            selected = (pod for pod in fewest if _selects(rule, pod))
            self._counts[rule] = Counter(self.domain(pod, rule.topology_key) for pod in selected)
        return self._counts[rule]

    def company(self, pod: Manifest, term: Manifest) -> int:
        """How many other pods the term selects in the pod's domain."""
        rule = self.rule(pod, term)
        domain = self.domain(pod, rule.topology_key)
        return 0 if domain is None else self.counts(rule)[domain] - _selects(rule, pod)


def _match_labels(selector: Manifest) -> frozenset[tuple[str, str]]:
    if set(selector) != {"matchLabels"}:
        raise ValueError(f"the legality check knows only matchLabels: {selector}")
    return frozenset(selector["matchLabels"].items())


def _selects(rule: Rule, pod: Manifest) -> bool:
    metadata = pod["metadata"]
    in_reach = metadata["namespace"] in rule.namespaces
    return in_reach and rule.labels <= metadata.get("labels", {}).items()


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
        (topology.rule(pod, constraint), constraint["maxSkew"])
        for pod in pods
        for constraint in pod["spec"].get("topologySpreadConstraints", ())
        if constraint["whenUnsatisfiable"] == "DoNotSchedule"
    }
    for rule, max_skew in constraints:
        key, selector = rule.topology_key, rule.labels
        counts = topology.counts(rule)
        if counts[None]:
            yield f"{dict(selector)} has pods on nodes without {key}"
        sizes = [counts[domain] for domain in topology.domains(key)] or [0]
        if (skew := max(sizes) - min(sizes)) > max_skew:
            yield f"{dict(selector)} has a skew of {skew} over {key}, above {max_skew}"


def _too_close(topology: _Topology, pods: list[Manifest]) -> Iterator[str]:
    for pod, term in _required_terms(pods, "podAntiAffinity"):
        if topology.company(pod, term):
            domain = topology.domain(pod, term["topologyKey"])
            yield f"{pod['metadata']['name']} shares {domain} with a pod that it must avoid"


def _too_far(topology: _Topology, pods: list[Manifest]) -> Iterator[str]:
    for pod, term in _required_terms(pods, "podAffinity"):
        if not topology.company(pod, term):
            domain = topology.domain(pod, term["topologyKey"])
            yield f"{pod['metadata']['name']} is in {domain} without a pod that it must be near"


def _required_terms(pods: list[Manifest], kind: str) -> Iterator[tuple[Manifest, Manifest]]:
    for pod in pods:
        for term in pod["spec"].get("affinity", {}).get(kind, {}).get(REQUIRED, ()):
            yield pod, term
