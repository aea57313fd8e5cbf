"""Writes to claims. Each is conditional on the version from which it was worked out."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from pyscheduler.framework import PODS, ApiError, Handle, Pod
from pyscheduler.plugins.dynamic_resources.claims import Claims, Hold, version
from pyscheduler.plugins.dynamic_resources.extended import ExtendedClaim
from pyscheduler.plugins.dynamic_resources.objects import (
    FINALIZER,
    RESOURCE_CLAIMS,
    Allocation,
    Consumer,
    ResourceClaim,
)

_MAX_CONFLICTS = 10
_RETRY_SECONDS = 1.0


class ClaimChanged(Exception):
    """The claim is no longer what the pod was placed for."""


@dataclass
class _Turn:
    """Pods that share a claim write one by one, each on the last one's result."""

    latest: ResourceClaim
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Writer:
    def __init__(self, handle: Handle, claims: Claims) -> None:
        self._handle = handle
        self._claims = claims
        self._turns = WeakValueDictionary[str, _Turn]()
        self._under_way: set[Hashable] = set()
        self._creations = handle.metrics.counter(
            "scheduler_resourceclaim_creates_total",
            "Requests to create a claim for a pod's extended resources.",
            ["status"],
        )
        # Through the ledger, so that after a reload the new instance takes over.
        handle.ledger("holds", self._hold_changed)

    async def create(self, extended: ExtendedClaim) -> ResourceClaim:
        """Returns once the watch shows it. From then on the watch also settles its hold."""
        with self._creations.labels("failure").count_exceptions(ApiError):
            created = await self._handle.api.create(RESOURCE_CLAIMS, extended.manifest)
        self._creations.labels("success").inc()
        while created.key not in self._claims.shown:
            await self._claims.next_change(created.key)
        return created

    async def point_at(self, extended: ExtendedClaim | None, pod: Pod) -> None:
        """Tell the kubelet which claim serves the pod's extended resources, if any."""
        status = extended and {
            "resourceClaimName": extended.claim.name,
            "requestMappings": extended.mappings,
        }
        patch = {"metadata": {"uid": pod.uid}, "status": {"extendedResourceClaimStatus": status}}
        await self._handle.api.patch(PODS, pod.namespace, pod.name, patch, subresource="status")

    async def reserve(
        self, claim: ResourceClaim, allocation: Allocation, pod: Pod
    ) -> ResourceClaim:
        """Write the finalizer and the allocation unless they are there, and the pod as a user."""

        async def write(claim: ResourceClaim) -> ResourceClaim:
            if claim.metadata.deletion_timestamp is not None:
                raise ClaimChanged(f"claim {claim.key} got deleted in the meantime")
            consumers = [*claim.other_consumers(pod.uid), Consumer("pods", pod.name, pod.uid)]
            if claim.status.allocation is None:
                return await self._allocate(claim, allocation, consumers)
            if not allocation.is_same(claim.status.allocation):
                raise ClaimChanged(f"claim {claim.key} got allocated elsewhere in the meantime")
            # Even if it seems to list the pod already, as only a write proves a version current.
            return await self._patch_status(claim, reservedFor=consumers)

        return await self._update(claim, write)

    def unreserve(self, claim: ResourceClaim, pod: Pod) -> None:
        """The allocation stays, for the pod's next attempt to use or to give up."""
        # While one has not ended, no later write for the pod can have had its turn.
        self._start_once((claim.metadata.uid, pod.uid), partial(self._unreserve, claim, pod))

    def deallocate(self, claim: ResourceClaim, pod: Pod) -> None:
        """No cycle waits for the reply. The watch wakes the pod."""
        # One that is under way for an earlier version can only end in a conflict.
        key = claim.metadata.uid, version(claim)
        self._start_once(key, partial(self._deallocate, claim, pod))

    def delete(self, claim: ResourceClaim, pod: Pod) -> None:
        """For one that was made for the pod's extended resources. The watch wakes the pod."""
        self._start_once(claim.metadata.uid, partial(self._delete, claim, pod))

    def _start_once(self, key: Hashable, work: Callable[[], Awaitable[None]]) -> None:
        """So that attempts do not pile up work behind a write that hangs."""

        async def run() -> None:
            try:
                await work()
            finally:
                self._under_way.discard(key)

        if key not in self._under_way:
            self._under_way.add(key)
            self._handle.spawn(run())

    async def _unreserve(self, claim: ResourceClaim, pod: Pod) -> None:
        async def write(claim: ResourceClaim) -> ResourceClaim:
            return await self._patch_status(claim, reservedFor=claim.other_consumers(pod.uid))

        try:
            await self._update(claim, write)
        except (ApiError, ClaimChanged) as error:
            # The claim controller clears the entry once the pod is gone.
            self._handle.log.warning("Could not unreserve a claim", claim=claim.key, err=str(error))

    async def _deallocate(self, claim: ResourceClaim, pod: Pod) -> None:
        try:
            await self._patch_status(claim, allocation=None, reservedFor=None, devices=None)
        except ApiError as error:
            if error.code not in (404, 409):
                note = f"could not deallocate ResourceClaim {claim.name}: {error}"
                self._handle.record_event(pod, "FailedScheduling", note, event_type="Warning")

    async def _delete(self, claim: ResourceClaim, pod: Pod) -> None:
        async def unprotect(claim: ResourceClaim) -> ResourceClaim:
            return await self._patch_finalizers(claim, _other_finalizers(claim))

        try:
            # In this order, since a claim that has lost its finalizer must not stay.
            uid = claim.metadata.uid
            await self._handle.api.delete(RESOURCE_CLAIMS, claim.namespace, claim.name, uid=uid)
            await self._update(claim, unprotect)
        except (ApiError, ClaimChanged) as error:
            if not (isinstance(error, ApiError) and error.code == 404):
                note = f"could not delete ResourceClaim {claim.name}: {error}"
                self._handle.record_event(pod, "FailedScheduling", note, event_type="Warning")

    async def _allocate(
        self, claim: ResourceClaim, allocation: Allocation, consumers: list[Consumer]
    ) -> ResourceClaim:
        if FINALIZER not in claim.metadata.finalizers:
            claim = await self._patch_finalizers(claim, [*claim.metadata.finalizers, FINALIZER])
        hold = self._claims.holds.get(claim.key)
        if hold is None or hold.allocation is not allocation:
            raise ClaimChanged(f"claim {claim.key} got deallocated in the meantime")
        if allocation.has_binding_conditions:
            now = self._handle.clock.now().replace(microsecond=0)
            allocation = msgspec.structs.replace(allocation, allocation_timestamp=now)
        hold.writes.over.append(claim)
        try:
            written = await self._patch_status(claim, allocation=allocation, reservedFor=consumers)
        except ApiError as error:
            if 400 <= error.code < 500 and error.code != 408:
                hold.writes.over.remove(claim)
            raise
        hold.writes.confirmed = True
        return written

    async def _update(
        self, claim: ResourceClaim, write: Callable[[ResourceClaim], Awaitable[ResourceClaim]]
    ) -> ResourceClaim:
        uid = claim.metadata.uid
        turn = self._turns.setdefault(uid, _Turn(claim))
        async with turn.lock:
            latest = max(turn.latest, self._claims.shown.get(claim.key, claim), key=version)
            for _ in range(_MAX_CONFLICTS):
                if latest.metadata.uid != uid:
                    raise ClaimChanged(f"claim {claim.key} got deleted in the meantime")
                try:
                    turn.latest = await write(latest)
                except ApiError as error:
                    if error.code != 409:
                        raise
                else:
                    return turn.latest
                latest = await self._handle.api.get(RESOURCE_CLAIMS, claim.namespace, claim.name)
        raise ClaimChanged(f"claim {claim.key} keeps being modified")

    def _hold_changed(self, key: str, _old: Hold | None, new: Hold | None) -> None:
        if new and self._in_doubt(key):
            self._start_once(key, partial(self._annul, key))

    def _in_doubt(self, key: str) -> ResourceClaim | None:
        """The version under a write that had no reply, and that no pod is going to repeat."""
        hold = self._claims.holds.get(key)
        if hold is None or hold.pods or hold.writes.confirmed or not hold.writes.over:
            return None
        return hold.writes.unseen(self._claims.shown[key])

    async def _annul(self, key: str) -> None:
        """Race the write with the removal of its finalizer. The watch shows which of them won."""
        while claim := self._in_doubt(key):
            try:
                await self._patch_finalizers(claim, _other_finalizers(claim))
            except ApiError as error:
                if error.code not in (404, 409):
                    self._handle.log.warning(
                        "Keeping a claim's devices until a write is known to have failed",
                        claim=key,
                        err=str(error),
                    )
            await asyncio.sleep(_RETRY_SECONDS)

    async def _patch_finalizers(self, claim: ResourceClaim, finalizers: list[str]) -> ResourceClaim:
        patch = {"metadata": _precondition(claim) | {"finalizers": finalizers}}
        return await self._handle.api.patch(RESOURCE_CLAIMS, claim.namespace, claim.name, patch)

    async def _patch_status(self, claim: ResourceClaim, **status: object) -> ResourceClaim:
        plain = msgspec.json.decode(msgspec.json.encode(status))
        patch = {"metadata": _precondition(claim), "status": plain}
        return await self._handle.api.patch(
            RESOURCE_CLAIMS, claim.namespace, claim.name, patch, subresource="status"
        )


def _other_finalizers(claim: ResourceClaim) -> list[str]:
    return [each for each in claim.metadata.finalizers if each != FINALIZER]


def _precondition(claim: ResourceClaim) -> dict[str, Any]:
    """The version alone, since it also tells a namesake apart, and does so with a Conflict."""
    return {"resourceVersion": claim.metadata.resource_version}
