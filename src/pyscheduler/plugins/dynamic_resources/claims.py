"""The cluster's claims, and the allocations that we hold for them until the watch shows those."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

from msgspec.structs import replace

from pyscheduler.framework import Handle, Ledger, Pod
from pyscheduler.plugins.dynamic_resources.inventory import Inventory
from pyscheduler.plugins.dynamic_resources.objects import RESOURCE_CLAIMS, Allocation, ResourceClaim

_TO_COME = "+replacement"
_SPARE_CLAIMS = 1024


@dataclass
class Writes:
    """The attempts to write one allocation. PreBind changes this in place: no what-if does."""

    over: list[ResourceClaim] = field(default_factory=list)
    """The versions on which those that were not refused were conditional."""
    confirmed: bool = False

    def unseen(self, shown: ResourceClaim) -> ResourceClaim | None:
        """A write is the very next version or none at all, so any later version settles it."""
        latest = max(self.over, key=version, default=None)
        return latest if latest and version(shown) <= version(latest) else None


class Hold(NamedTuple):
    """It lasts while a pod relies on it, or a write of it may yet appear."""

    allocation: Allocation
    pods: frozenset[str]
    writes: Writes


class Claims:
    def __init__(self, handle: Handle, inventory: Inventory) -> None:
        self._handle = handle
        self._inventory = inventory
        self.holds: Ledger[str, Hold] = handle.ledger("holds", self._hold_changed)
        """By the claim's key."""
        self.shown = handle.watch(RESOURCE_CLAIMS)
        self._extended: dict[str, set[str]] = {}
        """The keys of the claims that were made for each pod's extended resources, by its UID."""
        self._for_stand_ins: dict[str, ResourceClaim] = {}
        self._forget_at = _SPARE_CLAIMS
        self._changes = WeakValueDictionary[str, asyncio.Event]()
        handle.watch(RESOURCE_CLAIMS, self._claim_changed)

    def of(self, pod: Pod) -> list[ResourceClaim] | str:
        """The pod's claims, or why it has to wait for them."""
        claims = {}
        for entry, key, is_generated in _references(pod):
            if key is None:
                return f'pod "{pod.key}": ResourceClaim not created yet (for "{entry}")'
            is_to_come = is_generated and pod.is_stand_in
            claim = claims[key] = self._to_come(key, pod) if is_to_come else self.shown.get(key)
            if claim is None:
                return f'could not find ResourceClaim "{key}"'
            if claim.metadata.deletion_timestamp is not None:
                return f'resourceclaim "{claim.name}" is being deleted'
            owner = claim.metadata.controller
            if is_generated and not (owner and owner.uid == pod.uid):
                return f"ResourceClaim {key} was not created for pod {pod.key} (pod is not owner)"
        return list(filter(None, claims.values()))

    def _to_come(self, key: str, stand_in: Pod) -> ResourceClaim | None:
        """Like the moved pod's claim, but new. It outlasts that while the stand-in holds room."""
        if key not in self._for_stand_ins and (old := self.shown.get(key.removesuffix(_TO_COME))):
            owner = old.metadata.controller
            owners = (replace(owner, uid=stand_in.uid),) if owner else ()
            metadata = replace(old.metadata, name=old.name + _TO_COME, owner_references=owners)
            self._forget_stand_ins()
            self._for_stand_ins[key] = ResourceClaim(metadata=metadata, spec=old.spec)
        return self._for_stand_ins.get(key)

    def _forget_stand_ins(self) -> None:
        if len(self._for_stand_ins) >= self._forget_at:
            holders = self._handle.nominated_pods(stand_ins=True)
            needed = {key for pod in holders if pod.is_stand_in for key in claim_keys(pod)}
            self._for_stand_ins = {k: c for k, c in self._for_stand_ins.items() if k in needed}
            self._forget_at = len(self._for_stand_ins) + _SPARE_CLAIMS

    def left_over(self, pod: Pod) -> list[ResourceClaim]:
        """Those that earlier attempts made for a pending pod's extended resources."""
        return [self.shown[key] for key in sorted(self._extended.get(pod.uid, ()))]

    async def next_change(self, key: str) -> None:
        await self._changes.setdefault(key, asyncio.Event()).wait()

    def allocation(self, claim: ResourceClaim) -> Allocation | None:
        hold = self.holds.get(claim.key)
        return claim.status.allocation or (hold.allocation if hold else None)

    def hold(self, pod: Pod, claim: ResourceClaim, allocation: Allocation) -> None:
        hold = self.holds.get(claim.key) or Hold(allocation, frozenset(), Writes())
        self.holds[claim.key] = hold._replace(pods=hold.pods | {pod.uid})
        self._handle.on_release(pod, partial(self._release, pod.uid, claim.key), until_bound=True)

    def _release(self, uid: str, key: str) -> None:
        hold = self.holds.get(key)
        if hold and uid in hold.pods:
            self.holds[key] = hold._replace(pods=hold.pods - {uid})
            self._drop_if_settled(key)

    def _drop_if_settled(self, key: str) -> None:
        hold, shown = self.holds[key], self.shown.get(key)  # PreBind may have yet to create it
        is_needed = hold.pods and not (shown and hold.allocation.is_same(shown.status.allocation))
        if not (is_needed or (shown and hold.writes.unseen(shown))):
            del self.holds[key]

    def _hold_changed(self, _key: str, old: Hold | None, new: Hold | None) -> None:
        if not (old and new and old.allocation is new.allocation):
            self._inventory.replace(
                old.allocation if old else None, new.allocation if new else None
            )

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        before, after = (each.status.allocation if each else None for each in (old, new))
        if before != after:
            self._inventory.replace(before, after)
        if old and old.key in self.holds:
            if new is None:
                del self.holds[old.key]
            else:
                self._drop_if_settled(old.key)
        if old and (uid := old.extended_resources_for):
            self._extended[uid].discard(old.key)
            if not self._extended[uid]:
                del self._extended[uid]
        if new and (uid := new.extended_resources_for):
            self._extended.setdefault(uid, set()).add(new.key)
        if (claim := new or old) and (change := self._changes.pop(claim.key, None)):
            change.set()


def version(claim: ResourceClaim) -> int:
    return int(claim.metadata.resource_version)


def claim_keys(pod: Pod) -> list[str]:
    return [key for _, key, _ in _references(pod) if key]


def _references(pod: Pod) -> Iterator[tuple[str, str | None, bool]]:
    """Each entry's name, its claim's key if it has one yet, and whether that is from a template."""
    generated = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
    for entry in pod.spec.resource_claims:
        if entry.resource_claim_name:
            yield entry.name, f"{pod.namespace}/{entry.resource_claim_name}", False
        elif entry.name not in generated:
            yield entry.name, None, True
        elif name := generated[entry.name]:  # a status with no name says that none is needed
            yield entry.name, f"{pod.namespace}/{name}{_TO_COME * pod.is_stand_in}", True
