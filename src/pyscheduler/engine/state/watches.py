"""One watch and one store per resource, shared by all who ask for it."""

from collections.abc import Callable, Mapping
from typing import Any

from pyscheduler.engine.state.inbox import Inbox
from pyscheduler.framework import KubernetesVersion, Pod, Resource
from pyscheduler.framework.backend import Source
from pyscheduler.model import object_key

OnChange = Callable[[Any, Any], None]
Ingest = Callable[[Resource[Any], Any, Any], None]


class Watch:
    """The `Sink` of one resource. What it is told takes effect when the inbox is drained."""

    def __init__(
        self, resource: Resource[Any], inbox: Inbox, ingest: Ingest, version: KubernetesVersion
    ) -> None:
        self.objects: dict[str, Any] = {}
        self.listeners: list[OnChange] = []
        self.users = 0
        self.is_synced = False
        self._resource = resource
        self._inbox = inbox
        self._ingest = ingest
        self._version = version

    def changed(self, old: Any, new: Any) -> None:
        self._inbox.put(self._apply, old, new)

    def synced(self) -> None:
        self._inbox.put(setattr, self, "is_synced", True)

    def _apply(self, old: Any, new: Any) -> None:
        if self._resource.decode is Pod:  # what a resizing pod holds depends on the version
            old = old and self.objects[object_key(old.namespace, old.name)]
            new = new and new.following(self._version)
        # Plugins hear first, so that a pod which this change wakes is tried against it.
        self.show(old, new)
        self._ingest(self._resource, old, new)

    def show(self, old: Any, new: Any) -> None:
        metadata = (old if new is None else new).metadata
        key = object_key(metadata.namespace, metadata.name)
        if new is None:
            del self.objects[key]
        else:
            self.objects[key] = new
        for listener in self.listeners:
            listener(old, new)


class Watches:
    def __init__(
        self, source: Source, inbox: Inbox, ingest: Ingest, version: KubernetesVersion
    ) -> None:
        self._source = source
        self._inbox = inbox
        self._ingest = ingest
        self._version = version
        self.revision = 0
        """Counts the changes to all but pods."""
        self.listed: list[Resource[Any]] = []
        """What plugins read without a watch."""
        self._watches: dict[Resource[Any], Watch] = {}
        self._closers: dict[Resource[Any], Callable[[], None]] = {}

    @property
    def resources(self) -> list[Resource[Any]]:
        return list(self._watches)

    @property
    def unsynced(self) -> list[Resource[Any]]:
        watches = self._watches.copy()  # the readiness probe asks from its own thread
        return [resource for resource, watch in watches.items() if not watch.is_synced]

    def objects(self, resource: Resource[Any]) -> Mapping[str, Any]:
        """None at all, if it is not watched."""
        return self._watches[resource].objects if resource in self._watches else {}

    def acquire(self, resource: Resource[Any]) -> Watch:
        watch = self._watches.get(resource)
        if watch is None:
            ingest = self._ingest if resource.decode is Pod else self._count_and_ingest
            watch = Watch(resource, self._inbox, ingest, self._version)
            self._watches[resource] = watch
            self._closers[resource] = self._source.watch(resource, watch).close
        watch.users += 1
        return watch

    def release(self, resource: Resource[Any]) -> None:
        watch = self._watches[resource]
        watch.users -= 1
        if not watch.users:
            del self._watches[resource]
            self._closers.pop(resource)()

    def _count_and_ingest(self, resource: Resource[Any], old: Any, new: Any) -> None:
        self.revision += 1
        self._ingest(resource, old, new)
