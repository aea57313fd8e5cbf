"""Extended resources that devices serve, through one claim that is made for each pod."""

import math
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import NamedTuple

import msgspec
import numpy as np

from pyscheduler.framework import Behaviour, Handle, Mask, NodeInfo, Nodes, Pod, units
from pyscheduler.plugins.dynamic_resources.objects import (
    DEVICE_CLASSES,
    EXTENDED_RESOURCE_CLAIM,
    FINALIZER,
    DeviceClass,
    ResourceClaim,
)

CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"
# As the API server makes a name out of `generateName`.
_SUFFIX_LETTERS, _SUFFIX_LENGTH, _MAX_PREFIX = "bcdfghjklmnpqrstvwxz2456789", 5, 58


class _Request(NamedTuple):
    name: str
    amount: int


@dataclass(frozen=True)
class ExtendedClaim:
    """It is not in the cluster until PreBind creates it."""

    manifest: dict[str, object]
    claim: ResourceClaim
    mappings: list[dict[str, str]]
    """For the pod's status: which requests each container gets its devices from."""


class ExtendedResources:
    def __init__(self, handle: Handle, on_change: Callable[[Mapping[str, str]], None]) -> None:
        self.class_of: dict[str, str] = {}
        """The name of the class that serves each resource."""
        self.explicit: dict[str, str] = {}
        """The same, only for the classes' `extendedResourceName`."""
        self._handle = handle
        self._on_change = on_change
        self._classes = handle.watch(DEVICE_CLASSES)
        handle.watch(DEVICE_CLASSES, self._class_changed)

    def wanted_by(self, pod: Pod) -> list[str]:
        if not self.class_of:
            return []
        return sorted(filter(pod.requests.get, self.class_of.keys() & pod.requests.keys()))

    def awaited_by(self, pod: Pod) -> list[str]:
        """Those of its gang's `min_resources` too, which it need not ask for itself."""
        gang = self._handle.gang_of(pod) if self.class_of else None
        needed = gang.min_resources if gang else ()
        return [*self.wanted_by(pod), *(name for name in needed if name in self.class_of)]

    def unserved(self, pod: Pod) -> list[str]:
        """The other extended resources of a pod that wants one of ours.

        Upstream requires a node to list them, even those that NodeResourcesFit is told to ignore.
        """
        if not self.wanted_by(pod):
            return []
        others = (name for name, amount in pod.requests.items() if amount and "/" in name)
        return [n for n in others if n not in self.class_of and "kubernetes.io/" not in n]

    def unlisted(self, pod: Pod, nodes: Nodes) -> Mask:
        """The nodes that do not list all that is `unserved`."""
        unlisted = np.zeros(len(nodes), bool)
        for name in self.unserved(pod):
            unlisted |= nodes.memo((_without, name), partial(_without, name))
            if unlisted.all():  # so that thousands of made-up names cost one pass
                break
        return unlisted

    def variants(self, pod: Pod, nodes: Nodes) -> Iterator[tuple[Mask, ExtendedClaim | None]]:
        """The nodes, grouped by the claim that the pod needs there.

        A node that has some of a resource in its allocatable serves it by a device plugin.
        """
        groups: list[tuple[Mask, list[str]]] = [(np.ones(len(nodes), bool), [])]
        for name in self.wanted_by(pod):
            lacks = nodes.allocatable(name) == 0
            split = ((w & lacks, [*names, name]) for w, names in groups)
            groups = [*split, *((where & ~lacks, names) for where, names in groups)]
            groups = [each for each in groups if each[0].any()]
        for where, names in groups:
            yield where, self._claim(pod, names) if names else None

    def claim_on(self, pod: Pod, node: NodeInfo) -> ExtendedClaim | None:
        names = [name for name in self.wanted_by(pod) if not node.allocatable(name)]
        return self._claim(pod, names) if names else None

    def _claim(self, pod: Pod, resources: list[str]) -> ExtendedClaim | None:
        """Its name follows from the pod's UID.

        So devices can be held under that name before it exists, and no retry makes a second one.
        """
        requests, mappings = {}, []
        for resource in resources:
            for container, own in _requests_by_container(pod, resource):
                for request in own:
                    exactly = {"deviceClassName": self.class_of[resource], "count": request.amount}
                    requests[request.name] = exactly | {"allocationMode": "ExactCount"}
                    names = {"containerName": container, "resourceName": resource}
                    mappings.append(names | {"requestName": request.name})
        if not requests:
            return None  # it is only in the pod's overhead
        prefix = f"{pod.name}-extended-resources-"
        suffix = "".join(Random(pod.uid).choices(_SUFFIX_LETTERS, k=_SUFFIX_LENGTH))
        owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
        manifest: dict[str, object] = {
            "metadata": {
                "namespace": pod.namespace,
                "name": prefix[:_MAX_PREFIX].rstrip(".") + suffix,
                "generateName": prefix,
                "annotations": {EXTENDED_RESOURCE_CLAIM: "true"},
                "ownerReferences": [owner | {"controller": True}],
                "finalizers": [FINALIZER],
            },
            "spec": {
                "devices": {
                    "requests": [{"name": n, "exactly": requests[n]} for n in sorted(requests)]
                }
            },
        }
        return ExtendedClaim(manifest, msgspec.convert(manifest, ResourceClaim), mappings)

    def _class_changed(self, _old: DeviceClass | None, _new: DeviceClass | None) -> None:
        self.class_of = {}
        for each in sorted(self._classes.values(), key=_precedence, reverse=True):
            if "/" in each.spec.extended_resource_name:
                self.class_of[each.spec.extended_resource_name] = each.name
            if self._handle.kubernetes_version.has(Behaviour.IMPLICIT_EXTENDED_RESOURCES):
                self.class_of[CLASS_PREFIX + each.name] = each.name
        self.explicit = {r: c for r, c in self.class_of.items() if not r.startswith(CLASS_PREFIX)}
        self._on_change(self.class_of)


def with_extended(own: list[ResourceClaim], extended: ExtendedClaim | None) -> list[ResourceClaim]:
    return [*own, extended.claim] if extended else own


def _without(resource: str, nodes: Nodes) -> Mask:
    return np.array([resource not in each.node.allocatable for each in nodes], bool)


def _precedence(device_class: DeviceClass) -> tuple[float, str]:
    """Of those that name one resource the least serves it: the newest, then the first by name."""
    created = device_class.metadata.creation_timestamp
    return -created.timestamp() if created else -math.inf, device_class.name


def _requests_by_container(pod: Pod, resource: str) -> list[tuple[str, list[_Request]]]:
    """An init container that runs to its end borrows the devices of those that start later.

    What the init containers need beyond that is one more request, which they use in turn.
    """
    containers = (*pod.spec.init_containers, *pod.spec.containers)
    lasting: dict[int, _Request] = {}
    passing: dict[int, _Request] = {}
    for index, container in enumerate(containers):
        asked = container.resources.requests
        if amount := units(asked.get(resource, 0)):
            is_passing = index < len(pod.spec.init_containers) and not container.is_sidecar
            name = f"container-{index}-request-{sorted(asked).index(resource)}"
            (passing if is_passing else lasting)[index] = _Request(name, amount)

    used = {index: [request] for index, request in lasting.items()}
    lenders, shortfalls = list(lasting), dict[int, _Request]()
    for index, (name, missing) in passing.items():
        used[index] = []
        for later in lenders[bisect(lenders, index) :]:
            if missing <= 0:
                break
            used[index].append(lasting[later])
            missing -= lasting[later].amount
        if missing > 0:
            shortfalls[index] = _Request(name, missing)
    if shortfalls:
        largest = max(shortfalls.values(), key=lambda each: each.amount)
        for index in shortfalls:
            used[index].append(largest)
    return [(containers[index].name, requests) for index, requests in used.items()]
