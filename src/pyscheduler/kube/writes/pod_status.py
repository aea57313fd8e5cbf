"""Patches the status of pods that stay pending."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec

from pyscheduler.framework.backend import ApiError, PendingStatus
from pyscheduler.kube.transport.client import PATCH_TYPES, Client, decoded
from pyscheduler.kube.transport.slots import Slot
from pyscheduler.kube.writes.write_queue import WriteQueue
from pyscheduler.model import PODS, ApiObject, Pod

# Forgetting a version is harmless once the informer has delivered it, long before this many more.
_VERSIONS_KEPT = 20_000
_UNKNOWN_VERSION = "?"
_CONFLICT_RETRIES = 3
_RELEASE_PERIOD = 0.05


class StatusWriter:
    def __init__(
        self,
        client: Client,
        give_way: Callable[[], bool],
        *,
        max_delay: float,
        urgent_length: int,
        nomination_delay: float,
    ) -> None:
        self._client = client
        self._nomination_delay = nomination_delay
        self._spare_length = max(urgent_length // 2, 1)
        self._binding: OrderedDict[str, tuple[float, PendingStatus]] = OrderedDict()
        """The nominations of pods whose binding is under way, each with the time it falls due."""
        self._release_timer: asyncio.TimerHandle | None = None
        self._wanted: dict[str, PendingStatus] = {}
        self._versions: OrderedDict[str, str] = OrderedDict()
        """By UID, the version that our last patch left. Any other copy of the pod may be older."""
        self.queue: WriteQueue[str] = WriteQueue(
            "a pod's status",
            self._write,
            self._abandon,
            lambda uid: self._wanted[uid].pod.namespace,
            give_way=give_way,
            max_delay=max_delay,
            urgent_length=urgent_length,
        )

    def report(self, status: PendingStatus) -> None:
        if status.nominated_node_name is not None:
            self._binding.pop(status.pod.uid, None)
        if status.is_binding:
            self._binding[status.pod.uid] = time.monotonic() + self._nomination_delay, status
            self._release_soon()
        else:
            self._enqueue(status)

    def forget(self, uid: str) -> None:
        self._versions.pop(uid, None)
        self._binding.pop(uid, None)
        if self.queue.withdraw(uid):
            del self._wanted[uid]

    async def flush(self) -> None:
        while self._binding:
            self._release_first()
        await self.queue.flush()

    async def close(self) -> None:
        if self._release_timer:
            self._release_timer.cancel()
        await self.queue.close()

    def _release_soon(self) -> None:
        if self._binding and not self._release_timer:
            loop = asyncio.get_running_loop()
            self._release_timer = loop.call_later(_RELEASE_PERIOD, self._release_due)

    def _release_due(self) -> None:
        """Never so many that the queue stops giving way to Bindings, or holds up cycles."""
        self._release_timer, now = None, time.monotonic()
        while self._binding and self.queue.pressure < self._spare_length:
            if next(iter(self._binding.values()))[0] > now:
                break
            self._release_first()
        self._release_soon()

    def _release_first(self) -> None:
        _, (_, status) = self._binding.popitem(last=False)
        self._enqueue(status)

    def _enqueue(self, status: PendingStatus) -> None:
        pod = status.pod
        if earlier := self._wanted.get(pod.uid):
            status = _combined(earlier, status)
        elif self._shows_our_patches(pod) and not _changes(pod, status):
            return
        self._wanted[pod.uid] = status
        self.queue.add(pod.uid)

    def _shows_our_patches(self, pod: Pod) -> bool:
        return self._versions.get(pod.uid) in (None, pod.metadata.resource_version)

    def _abandon(self, uid: str) -> None:
        self._wanted.pop(uid, None)

    async def _write(self, uid: str, slot: Slot) -> None:
        status = self._wanted[uid]
        for retries_left in reversed(range(_CONFLICT_RETRIES + 1)):
            try:
                await self._patch(status, slot)
                break
            except ApiError as error:
                if error.reason == "NotFound":
                    break
                if error.code != 409 or not retries_left:
                    raise
        if self._wanted[uid] is status:
            del self._wanted[uid]

    async def _patch(self, status: PendingStatus, slot: Slot) -> None:
        """The version is a precondition, so a patch that commits late can do no harm."""
        pod, uid = status.pod, status.pod.uid
        path = PODS.path(pod.namespace, pod.name)
        if not self._shows_our_patches(pod):
            pod = decoded(await self._client.request("GET", path), PODS.decode)
        version = pod.metadata.resource_version
        if pod.uid == uid and (changes := _changes(pod, status)):
            self._remember(uid, _UNKNOWN_VERSION)
            guard = {"uid": uid, "resourceVersion": version}
            patch = msgspec.json.encode({"metadata": guard, "status": changes})
            reply = await self._client.request(
                "PATCH", f"{path}/status", patch, content_type=PATCH_TYPES["strategic"], slot=slot
            )
            version = decoded(reply, ApiObject.from_json).metadata.resource_version
        self._remember(uid, version)

    def _remember(self, uid: str, version: str) -> None:
        self._versions[uid] = version
        self._versions.move_to_end(uid)
        if len(self._versions) > _VERSIONS_KEPT:
            self._versions.popitem(last=False)


def _combined(earlier: PendingStatus, later: PendingStatus) -> PendingStatus:
    condition = later if later.reason else earlier
    nomination = earlier if later.nominated_node_name is None else later
    return PendingStatus(
        later.pod, condition.reason, condition.message, nomination.nominated_node_name
    )


def _changes(pod: Pod, status: PendingStatus) -> dict[str, Any]:
    """The strategic merge patch that takes the pod's status to `status`."""
    changes: dict[str, Any] = {}
    if pod.spec.node_name:
        return changes
    if status.nominated_node_name not in (None, pod.status.nominated_node_name):
        changes["nominatedNodeName"] = status.nominated_node_name or None
    old = pod.status.condition("PodScheduled")
    message = status.message.encode(errors="replace").decode()
    if status.reason and (
        old is None or (old.status, old.reason, old.message) != ("False", status.reason, message)
    ):
        condition = {
            "type": "PodScheduled",
            "status": "False",
            "reason": status.reason,
            "message": message,
            "observedGeneration": status.pod.metadata.generation or None,
        }
        if old is None or old.status != "False":  # Left out, it keeps its value.
            condition["lastTransitionTime"] = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        changes["conditions"] = [condition]
    return changes
