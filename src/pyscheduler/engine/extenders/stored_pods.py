"""Reads pods from the API server, where the cache has too little of them or may lag."""

import asyncio
from collections import OrderedDict
from collections.abc import Iterable

import msgspec

from pyscheduler.framework import Api, ApiError, ApiObject, Fields, Pod, Resource

_CONCURRENT_READS = 16
_REMEMBERED = 2048


class _Assignment(Fields):
    node_name: str = ""


class _Placement(ApiObject):
    spec: _Assignment


class StoredPod:
    def __init__(self, json: bytes) -> None:
        placement = _Placement.from_json(json)
        self.json = json
        self.metadata = placement.metadata
        self.node_name = placement.spec.node_name


_STORED_PODS = Resource("v1", "Pod", "pods", StoredPod)


class StoredPods:
    """Its methods raise `ApiError`."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._slots = asyncio.Semaphore(_CONCURRENT_READS)
        self._recent = OrderedDict[tuple[str, str], bytes]()

    async def read(self, pod: Pod) -> StoredPod | None:
        """None if the pod with that UID is gone."""
        try:
            async with self._slots:
                stored = await self._api.get(_STORED_PODS, pod.namespace, pod.name)
        except ApiError as error:
            if error.reason == "NotFound":
                return None
            raise
        return stored if stored.metadata.uid == pod.uid else None

    async def whole(self, placed: Iterable[Pod]) -> dict[str, bytes]:
        """The JSON of placed pods, by UID.

        Keeping it for every pod of the cluster would cost far more than reading the few that are
        ever proposed as victims, and those tend to be proposed again.
        """
        reads = {pod.uid: asyncio.create_task(self._whole(pod)) for pod in placed}
        try:
            return dict(zip(reads, await asyncio.gather(*reads.values()), strict=True))
        finally:
            for read in reads.values():
                read.cancel()

    async def _whole(self, pod: Pod) -> bytes:
        version = pod.uid, pod.metadata.resource_version
        if version in self._recent:
            self._recent.move_to_end(version)
            return self._recent[version]
        stored = await self.read(pod)
        if stored is None or not stored.node_name:  # just deleted, or only assumed so far
            known = pod.raw
            known["spec"]["nodeName"] = pod.spec.node_name
            return msgspec.json.encode(known)
        self._recent[version] = stored.json
        if len(self._recent) > _REMEMBERED:
            self._recent.popitem(last=False)
        return stored.json
