"""NodeResourceTopology objects, which an exporter on each node keeps current."""

import re
import struct
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

import msgspec
from xxhash import xxh64_hexdigest, xxh64_intdigest

from pyscheduler.framework import ApiObject, Fields, Pod, Quantity, Resource, amount_of

_ZONE_NAME = re.compile(r"node-([0-9]{1,2})")
_DEFAULT_MAX_ZONES = 8


class _Attribute(Fields):
    name: str = ""
    value: str = ""


class _Cost(Fields):
    name: str = ""
    value: int = 0


class _ZoneResource(Fields):
    name: str = ""
    allocatable: Quantity = 0
    available: Quantity = 0


class _Zone(Fields):
    name: str = ""
    type: str = ""
    resources: tuple[_ZoneResource, ...] = ()
    costs: tuple[_Cost, ...] = ()


class _TopologyFields(ApiObject):
    topology_policies: tuple[str, ...] | None = None
    attributes: tuple[_Attribute, ...] = ()
    zones: tuple[_Zone, ...] | None = None


class Zone(NamedTuple):
    name: str
    available: dict[str, int]
    used: dict[str, int]
    costs: dict[str, int]
    """The distance to other zones, by name."""


class Topology:
    def __init__(self, json: bytes) -> None:
        self.problem = ""
        """Why the object cannot be read. It is kept, so that its node is not taken for free."""
        try:
            fields = _TopologyFields.from_json(json)
            self.zones = _numa_zones(fields.zones or ())
        except ValueError as error:
            self.problem, self.zones = str(error), []
            fields = _TopologyFields(metadata=ApiObject.from_json(json).metadata)
        self.metadata = fields.metadata
        self.name = fields.name

        attributes = {each.name: each.value for each in fields.attributes}
        legacy = next(iter(fields.topology_policies or ()), "")
        policy = "single-numa-node" if legacy.startswith("SingleNUMANode") else "none"
        scope = "pod" if legacy.endswith("PodLevel") else "container"
        self.is_enforced = attributes.get("topologyManagerPolicy", policy) == "single-numa-node"
        self.has_pod_scope = attributes.get("topologyManagerScope", scope) == "pod"
        limit = attributes.get("topologyManagerMaxNUMANodes", "")
        is_stated = re.fullmatch(r"[0-9]{1,4}", limit) and int(limit) > 1
        self.max_zones = int(limit) if is_stated else _DEFAULT_MAX_ZONES
        self.fingerprint = attributes.get(
            "nodeTopologyPodsFingerprint",
            fields.annotations.get("topology.node.k8s.io/fingerprint", ""),
        )
        self.used: dict[str, int] = {}
        """Over all zones, for each resource that any of them has."""
        for zone in self.zones:
            for resource, amount in zone.used.items():
                self.used[resource] = self.used.get(resource, 0) + amount

    def admits_as(self, other: "Topology") -> bool:
        fields = attrgetter("zones", "is_enforced", "has_pod_scope", "problem")
        return bool(fields(self) == fields(other))


TOPOLOGIES = Resource(
    "topology.node.k8s.io/v1alpha2",
    "NodeResourceTopology",
    "noderesourcetopologies",
    Topology,
    namespaced=False,
)


def _numa_zones(zones: Iterable[_Zone]) -> list[Zone]:
    """In the order in which the kubelet prefers them."""
    by_number = {}
    for zone in zones:
        if zone.type != "Node":
            continue
        match = _ZONE_NAME.fullmatch(zone.name)
        if not match:
            raise msgspec.ValidationError(f"the NUMA zone {zone.name!r} is not named node-N")
        available, used = {}, {}
        for each in zone.resources:
            available[each.name] = free = max(amount_of(each.name, each.available), 0)
            used[each.name] = max(amount_of(each.name, each.allocatable) - free, 0)
        costs = {cost.name: min(max(cost.value, 0), 2**16) for cost in zone.costs}
        by_number[int(match[1])] = Zone(zone.name, available, used, costs)
    return [by_number[number] for number in sorted(by_number)]


def fingerprint(pods: Iterable[Pod]) -> str:
    """How exporters sign the set of pods that a report includes."""
    hashes = sorted(
        xxh64_intdigest(pod.name.encode(), xxh64_intdigest(pod.namespace.encode())) for pod in pods
    )
    return "pfp0v001" + xxh64_hexdigest(struct.pack(f"<{len(hashes)}Q", *hashes))
