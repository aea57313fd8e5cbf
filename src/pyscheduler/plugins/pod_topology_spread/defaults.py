"""The selector of default constraints, which comes from the objects that a pod belongs to."""

from collections import defaultdict

import msgspec

from pyscheduler.framework import (
    ApiObject,
    Fields,
    Handle,
    LabelSelector,
    Pod,
    Resource,
    Selector,
    SelectorIndex,
)


class _LabelsSpec(Fields):
    selector: dict[str, str] | None = None


class _SelectsByLabels(ApiObject):
    spec: _LabelsSpec = msgspec.field(default_factory=_LabelsSpec)


class _SelectorSpec(Fields):
    selector: LabelSelector | None = None


class _SelectsBySelector(ApiObject):
    spec: _SelectorSpec = msgspec.field(default_factory=_SelectorSpec)


SERVICES = Resource("v1", "Service", "services", _SelectsByLabels.from_json)
REPLICATION_CONTROLLERS = Resource(
    "v1", "ReplicationController", "replicationcontrollers", _SelectsByLabels.from_json
)
REPLICA_SETS = Resource("apps/v1", "ReplicaSet", "replicasets", _SelectsBySelector.from_json)
STATEFUL_SETS = Resource("apps/v1", "StatefulSet", "statefulsets", _SelectsBySelector.from_json)
SOURCES = (SERVICES, REPLICATION_CONTROLLERS, REPLICA_SETS, STATEFUL_SETS)


class DefaultSelectors:
    def __init__(self, handle: Handle) -> None:
        self._services_by_namespace = defaultdict[str, SelectorIndex[str]](SelectorIndex)
        self._services = handle.watch(SERVICES, self._service_changed)
        self._replication_controllers = handle.watch(REPLICATION_CONTROLLERS)
        self._sets = {
            "ReplicaSet": handle.watch(REPLICA_SETS),
            "StatefulSet": handle.watch(STATEFUL_SETS),
        }

    def of(self, pod: Pod) -> Selector:
        """What the pod's Services and its controller all select. It may be empty."""
        labels: dict[str, str] = {}
        if services := self._services_by_namespace.get(pod.namespace):
            for key in services.matching(pod.labels):
                labels |= self._services[key].spec.selector or {}
        selector = Selector.EVERYTHING
        if owner := pod.metadata.controller:
            key = f"{pod.namespace}/{owner.name}"
            if (owner.api_version, owner.kind) == ("v1", "ReplicationController"):
                if controller := self._replication_controllers.get(key):
                    labels |= controller.spec.selector or {}
            elif owner.api_version == "apps/v1" and owner.kind in self._sets:
                owning_set = self._sets[owner.kind].get(key)
                if owning_set and owning_set.spec.selector:
                    selector = Selector.of(owning_set.spec.selector)
        return selector & Selector.from_labels(labels) if labels else selector

    def _service_changed(self, old: _SelectsByLabels | None, new: _SelectsByLabels | None) -> None:
        if old and old.spec.selector:
            self._services_by_namespace[old.namespace].remove(old.key)
            if not self._services_by_namespace[old.namespace]:
                del self._services_by_namespace[old.namespace]
        if new and new.spec.selector:
            selector = Selector.from_labels(new.spec.selector)
            self._services_by_namespace[new.namespace].add(new.key, selector)
