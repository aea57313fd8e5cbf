"""Patches the status of pods that stay pending."""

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


class StatusWriter:
    def __init__(
        self, client: Client, give_way: Callable[[], bool], *, max_delay: float, urgent_length: int
    ) -> None:
        self._client = client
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
        pod = status.pod
        if earlier := self._wanted.get(pod.uid):
            status = _combined(earlier, status)
        elif self._shows_our_patches(pod) and not _changes(pod, status):
            return
        self._wanted[pod.uid] = status
        self.queue.add(pod.uid)

    def forget(self, uid: str) -> None:
        self._versions.pop(uid, None)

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
