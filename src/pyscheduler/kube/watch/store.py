"""An informer's copy of one resource, and the changes that its subscribers hear of."""

import asyncio
from typing import Generic

import msgspec

from pyscheduler.framework.backend import Sink, T
from pyscheduler.model import Fields, Resource
from pyscheduler.telemetry.logs import get_logger

_log = get_logger()

Key = tuple[str, str]
_DELIVERIES_PER_TURN = 500


class Stamp(Fields):
    """The metadata that tells one version of one object from all others."""

    namespace: str = ""
    name: str = ""
    uid: str = ""
    resource_version: str = ""


class _Stamped(Fields):
    metadata: Stamp = Stamp()


_decode_stamped = msgspec.json.Decoder(_Stamped).decode


def stamp_of(raw: msgspec.Raw) -> Stamp:
    return _decode_stamped(raw).metadata


class Store(Generic[T]):
    def __init__(self, resource: Resource[T]) -> None:
        self.resource = resource
        self.objects: dict[Key, T] = {}
        self.synced = False
        self._sinks: tuple[Sink[T], ...] = ()

    def attach(self, sink: Sink[T]) -> None:
        self._sinks += (sink,)
        for known in self.objects.values():
            self._tell(sink, None, known)
        if self.synced:
            sink.synced()

    def detach(self, sink: Sink[T]) -> None:
        self._sinks = tuple(other for other in self._sinks if other is not sink)

    def decode(self, raw: msgspec.Raw) -> T | None:
        try:
            return self.resource.decode(bytes(raw))
        except Exception as error:  # A plugin's decoder may raise anything.
            stamp = stamp_of(raw)
            _log.error(
                "Skipping an object that cannot be decoded",
                kind=self.resource.kind,
                namespace=stamp.namespace,
                name=stamp.name,
                err=str(error),
            )
            return None

    def update(self, raw: msgspec.Raw) -> str:
        """Take in an added or modified object, and return its resourceVersion."""
        new = self.decode(raw)
        if new is not None:
            self.put(new)
            return new.metadata.resource_version
        stamp = stamp_of(raw)
        last_good = self.objects.get((stamp.namespace, stamp.name))
        if last_good is not None and last_good.metadata.uid != stamp.uid:
            self.remove((stamp.namespace, stamp.name))
        return stamp.resource_version

    def put(self, new: T) -> None:
        metadata = new.metadata
        key = (metadata.namespace, metadata.name)
        old = self.objects.get(key)
        if old is not None and old.metadata.uid != metadata.uid:
            self.remove(key)
            old = None
        self.objects[key] = new
        for sink in self._sinks:
            self._tell(sink, old, new)

    def remove(self, key: Key) -> None:
        old = self.objects.pop(key, None)
        if old is not None:
            for sink in self._sinks:
                self._tell(sink, old, None)

    def mark_synced(self) -> None:
        if not self.synced:
            self.synced = True
            for sink in self._sinks:
                sink.synced()

    def _tell(self, sink: Sink[T], old: T | None, new: T | None) -> None:
        try:
            sink.changed(old, new)
        except Exception:
            _log.exception("A subscriber failed on a change", kind=self.resource.kind)


class Relisting(Generic[T]):
    """Works out, page by page, how a list differs from a store. It keeps only the differences.

    No one acts on a store before it is synced, so a first list is delivered as it is read.
    """

    def __init__(self, store: Store[T]) -> None:
        self._store = store
        self._gone = set(store.objects)
        self._changed: list[T] = []
        self._is_first = not (store.synced or store.objects)

    def extend(self, page: list[msgspec.Raw]) -> None:
        if self._is_first:
            for raw in page:
                self._store.update(raw)
            return
        known = self._store.objects
        for raw in page:
            if known:
                stamp = stamp_of(raw)
                key = (stamp.namespace, stamp.name)
                old = known.get(key)
                if old is not None and old.metadata.uid == stamp.uid:
                    self._gone.discard(key)
                    if old.metadata.resource_version == stamp.resource_version:
                        continue
            new = self._store.decode(raw)
            if new is not None:
                self._changed.append(new)

    async def deliver(self) -> None:
        """Deletions go first, so that no node seems to hold both a pod and its successor."""
        for count, key in enumerate(self._gone, 1):
            self._store.remove(key)
            if count % _DELIVERIES_PER_TURN == 0:
                await asyncio.sleep(0)
        for count, new in enumerate(self._changed, 1):
            self._store.put(new)
            if count % _DELIVERIES_PER_TURN == 0:
                await asyncio.sleep(0)
        self._store.mark_synced()
