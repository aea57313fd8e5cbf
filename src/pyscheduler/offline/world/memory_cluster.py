"""A cluster's objects in memory, behind the interfaces that the engine reads and writes by."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from itertools import count
from typing import Any

import msgspec

from pyscheduler.framework import PODS, ApiError, Clock, LabelSelector, Pod, Resource, Selector
from pyscheduler.framework.backend import PatchType, PendingStatus, PodEvent, Sink, T
from pyscheduler.model import object_key

Manifest = dict[str, Any]


@dataclass(eq=False)
class _Watch:
    resource: Resource[Any]
    sink: Sink[Any]
    close: Callable[[], None] = lambda: None
    seen: dict[str, Any] = field(default_factory=dict)

    def deliver(self, key: str, manifest: Manifest | None) -> None:
        new = None
        if manifest is not None and self._wants(manifest):
            new = self.resource.decode(msgspec.json.encode(manifest))
        old = self.seen.pop(key, None)
        if new is not None:
            self.seen[key] = new
        if old is not None and new is not None and old.metadata.uid != new.metadata.uid:
            self.sink.changed(old, None)
            old = None
        if old is not None or new is not None:
            self.sink.changed(old, new)

    def _wants(self, manifest: Manifest) -> bool:
        resource, metadata = self.resource, manifest["metadata"]
        labels = resource.label_selector
        for path, equal, value in self._fields:
            if (_field(manifest, path) == value) != equal:
                return False
        return (
            manifest.get("apiVersion", "v1") == resource.api_version
            and resource.namespace in ("", metadata.get("namespace"))
            and (labels is None or labels.matches(metadata.get("labels") or {}))
        )

    @cached_property
    def _fields(self) -> list[tuple[list[str], bool, str]]:
        terms = re.findall(r"([\w.]+)(!?)==?([^,]*)", self.resource.field_selector)
        return [(path.split("."), not negation, value) for path, negation, value in terms]


def _field(manifest: Manifest, path: list[str]) -> object:
    value: Any = manifest
    for name in path:
        value = (value or {}).get(name)
    return value or ""


class MemoryCluster:
    """A `Source`, an `Api` and a `Reporter`. Stored manifests are replaced, never changed.

    A kind is looked for in every API group, unless `group` names one.
    """

    has_room = True
    backed_up_namespaces = frozenset[str]()

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._objects: dict[str, dict[str, dict[str, Manifest]]] = {}
        """By kind, group and key."""
        self._watches: dict[tuple[str, str], list[_Watch]] = {}
        """By kind and group."""
        self._versions = count(1)
        self.events: list[PodEvent] = []
        self.on_event: Callable[[PodEvent], None] = self.events.append
        self.listeners: list[Callable[[Manifest | None, Manifest | None], None]] = []
        """Told of each change once it is stored, with the old and the new manifest."""
        self.graceful_deletion = False
        """Whether a pod that the scheduler deletes stays, terminating, until it is removed."""
        self.starts_pods = False
        """Whether a pod gets its `startTime` with its Binding."""
        self.dated_kinds: Collection[str] = ()
        """Objects of these kinds get a creationTimestamp if they have none."""

    def objects(self, kind: str, group: str | None = None) -> Iterator[Manifest]:
        for its_group, stored in self._objects.get(kind, {}).items():
            if group in (None, its_group):
                yield from stored.values()

    def all_objects(self) -> Iterator[Manifest]:
        for kind in self._objects:
            yield from self.objects(kind)

    def find(
        self, kind: str, namespace: str, name: str, group: str | None = None
    ) -> Manifest | None:
        key = object_key(namespace, name)
        for its_group, stored in self._objects.get(kind, {}).items():
            if key in stored and group in (None, its_group):
                return stored[key]
        return None

    def put(self, manifest: Manifest) -> Manifest:
        """Create an object, or replace the one of that name. It keeps its UID unless given one."""
        kind, group, metadata = manifest["kind"], _group_of(manifest), manifest["metadata"]
        key = object_key(metadata.get("namespace", ""), metadata["name"])
        stored = self._objects.setdefault(kind, {}).setdefault(group, {})
        version = next(self._versions)
        uid = metadata.get("uid") or (
            stored[key]["metadata"]["uid"] if key in stored else f"uid-{version}"
        )
        if kind in self.dated_kinds and "creationTimestamp" not in metadata:
            earlier = stored[key]["metadata"].get("creationTimestamp") if key in stored else None
            created = earlier or f"{self._clock.now():%Y-%m-%dT%H:%M:%SZ}"
            metadata = metadata | {"creationTimestamp": created}
        manifest = manifest | {"metadata": metadata | {"uid": uid, "resourceVersion": str(version)}}
        self._announce(kind, group, key, manifest)
        old, stored[key] = stored.get(key), manifest
        for listener in self.listeners:
            listener(old, manifest)
        return manifest

    def merge(
        self, manifest: Manifest, patch: Mapping[str, Any], *, strategic: bool = False
    ) -> Manifest:
        return self.put(merged(manifest, patch, strategic))

    def remove(self, kind: str, namespace: str, name: str, group: str | None = None) -> None:
        key, old = object_key(namespace, name), self.find(kind, namespace, name, group)
        if old is None:
            raise KeyError(key)
        del self._objects[kind][_group_of(old)][key]
        self._announce(kind, _group_of(old), key, None)
        for listener in self.listeners:
            listener(old, None)

    def show_succeeded(self, pod: Manifest) -> None:
        """To the watches alone: it counts for its gang, but is otherwise no part of the run."""
        metadata = pod["metadata"]
        key = f"succeeded {object_key(metadata.get('namespace', ''), metadata['name'])}"
        if pod.get("status", {}).get("phase") == "Succeeded":
            self._announce("Pod", "", key, pod | {"metadata": {"uid": key} | metadata})

    def _announce(self, kind: str, group: str, key: str, manifest: Manifest | None) -> None:
        for watch in self._watches.get((kind, group), ()):
            watch.deliver(key, manifest)

    # Source

    def watch(self, resource: Resource[T], sink: Sink[T]) -> _Watch:
        of_its_kind = self._watches.setdefault((resource.kind, resource.group), [])
        watch = _Watch(resource, sink, lambda: of_its_kind.remove(watch))
        of_its_kind.append(watch)
        for key, manifest in self._objects.get(resource.kind, {}).get(resource.group, {}).items():
            watch.deliver(key, manifest)
        sink.synced()
        return watch

    # Api

    async def bind(
        self, pod: Pod, node_name: str, annotations: Mapping[str, str] | None = None
    ) -> None:
        manifest = self._existing(PODS, pod.namespace, pod.name, uid=pod.uid)
        if bound_to := manifest["spec"].get("nodeName"):
            raise ApiError(
                409, f'pod {pod.name} is already assigned to node "{bound_to}"', "Conflict"
            )
        if manifest["metadata"].get("deletionTimestamp"):
            raise ApiError(409, f"pod {pod.name} is being deleted", "Conflict")
        status = dict(manifest.get("status") or ())
        status.pop("nominatedNodeName", None)
        others = [c for c in status.get("conditions") or () if c["type"] != "PodScheduled"]
        status["conditions"] = [*others, {"type": "PodScheduled", "status": "True"}]
        if self.starts_pods:
            status |= {"phase": "Running", "startTime": self._clock.now().isoformat()}
        bound = manifest | {"spec": manifest["spec"] | {"nodeName": node_name}, "status": status}
        self.put(
            merged(bound, {"metadata": {"annotations": annotations}}) if annotations else bound
        )

    async def check_binding(self, pod: Pod, node_name: str) -> None:
        self._existing(PODS, pod.namespace, pod.name, uid=pod.uid)

    async def get(self, resource: Resource[T], namespace: str, name: str) -> T:
        return resource.decode(msgspec.json.encode(self._existing(resource, namespace, name)))

    async def get_all(self, resource: Resource[T]) -> list[T]:
        manifests = self.objects(resource.kind, resource.group)
        return [resource.decode(msgspec.json.encode(each)) for each in manifests]

    async def create(self, resource: Resource[T], manifest: Mapping[str, Any]) -> T:
        name, namespace = manifest["metadata"]["name"], manifest["metadata"].get("namespace", "")
        if self.find(resource.kind, namespace, name, resource.group):
            raise ApiError(409, f'{resource.plural} "{name}" already exists', "AlreadyExists")
        typed = {"apiVersion": resource.api_version, "kind": resource.kind, **manifest}
        created = self.put(msgspec.json.decode(msgspec.json.encode(typed)))
        return resource.decode(msgspec.json.encode(created))

    async def patch(
        self,
        resource: Resource[T],
        namespace: str,
        name: str,
        patch: Mapping[str, Any],
        *,
        subresource: str = "",
        patch_type: PatchType = "merge",
    ) -> T:
        stated = patch.get("metadata", {})
        conditions = {key: stated[key] for key in ("uid", "resourceVersion") if stated.get(key)}
        manifest = self._existing(resource, namespace, name, **conditions)
        patched = self.merge(manifest, patch, strategic=patch_type == "strategic")
        return resource.decode(msgspec.json.encode(patched))

    async def delete(self, resource: Resource[T], namespace: str, name: str, *, uid: str) -> None:
        manifest = self._existing(resource, namespace, name, uid=uid)
        if resource.kind == "Pod":
            self.delete_pod(manifest)
        else:
            self.remove(resource.kind, namespace, name, resource.group)

    def delete_pod(self, pod: Manifest) -> None:
        metadata = pod["metadata"]
        if self.graceful_deletion and pod["spec"].get("nodeName"):
            grace = pod["spec"].get("terminationGracePeriodSeconds", 30)
            deadline = (self._clock.now() + timedelta(seconds=grace)).isoformat()
            deadline = metadata.get("deletionTimestamp", deadline)
            self.merge(pod, {"metadata": {"deletionTimestamp": deadline}})
        else:
            self.remove("Pod", metadata.get("namespace", ""), metadata["name"])

    async def evict(self, pod: Pod) -> None:
        """As the API server does, but trusting the caller that the budgets allow it."""
        manifest = self._existing(PODS, pod.namespace, pod.name, uid=pod.uid)
        for budget in list(self.objects("PodDisruptionBudget")):
            selector = msgspec.convert(budget["spec"].get("selector"), LabelSelector | None)
            if Selector.of(selector).in_namespaces([budget["metadata"]["namespace"]]).selects(pod):
                allowed = budget.get("status", {}).get("disruptionsAllowed", 0)
                self.merge(budget, {"status": {"disruptionsAllowed": max(allowed - 1, 0)}})
        target = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
        self.merge(manifest, {"status": {"conditions": [target]}}, strategic=True)
        await self.delete(PODS, pod.namespace, pod.name, uid=pod.uid)

    def _existing(
        self, resource: Resource[Any], namespace: str, name: str, **conditions: str
    ) -> Manifest:
        manifest = self.find(resource.kind, namespace, name, resource.group)
        if manifest is None:
            raise ApiError(404, f'{resource.plural} "{name}" not found', "NotFound")
        if not conditions.items() <= manifest["metadata"].items():
            raise ApiError(409, f'{resource.plural} "{name}" has been modified', "Conflict")
        return manifest

    # Reporter

    def record_event(self, event: PodEvent) -> None:
        self.on_event(event)

    def forget(self, pod: Pod) -> None:
        pass

    def report_status(self, status: PendingStatus) -> None:
        manifest = self.find("Pod", status.pod.namespace, status.pod.name)
        if not manifest or manifest["metadata"]["uid"] != status.pod.uid:
            return
        patch: Manifest = {}
        if status.reason:
            condition = {"reason": status.reason, "message": status.message}
            patch["conditions"] = [{"type": "PodScheduled", "status": "False", **condition}]
        if status.nominated_node_name is not None:
            patch["nominatedNodeName"] = status.nominated_node_name or None
        patched = merged(manifest, {"status": patch}, strategic=True)
        if patched != manifest and not manifest["spec"].get("nodeName"):
            self.put(patched)


def _group_of(manifest: Manifest) -> str:
    return str(manifest.get("apiVersion", "v1")).rpartition("/")[0]


def merged(target: Any, patch: Any, strategic: bool = False) -> Any:
    """A JSON merge patch. With `strategic`, conditions are merged by their type."""
    if not isinstance(patch, Mapping):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        elif strategic and key == "conditions":
            by_type = {condition["type"]: condition for condition in result.get(key) or ()}
            changes = {condition["type"]: condition for condition in value}
            result[key] = list(merged(by_type, changes, strategic=False).values())
        else:
            result[key] = merged(result.get(key), value, strategic)
    return result
