"""Which changes can help a pod that waits for its claims or for devices."""

from functools import lru_cache

from pyscheduler.framework import (
    NODES,
    OWN_POD,
    PODS,
    Action,
    ClusterEvent,
    Node,
    NodeSelector,
    Pod,
    Selector,
    Sieve,
)
from pyscheduler.plugins.dynamic_resources.allocator import Allocator
from pyscheduler.plugins.dynamic_resources.claims import Claims, claim_keys
from pyscheduler.plugins.dynamic_resources.extended import ExtendedResources
from pyscheduler.plugins.dynamic_resources.inventory import Inventory
from pyscheduler.plugins.dynamic_resources.objects import (
    DEVICE_CLASSES,
    DEVICE_TAINT_RULES,
    FINALIZER,
    RESOURCE_CLAIMS,
    RESOURCE_SLICES,
    DeviceTaintRule,
    ResourceClaim,
    ResourceSlice,
)


class Hints:
    def __init__(
        self,
        claims: Claims,
        inventory: Inventory,
        allocator: Allocator,
        extended: ExtendedResources,
    ) -> None:
        self._extended = extended
        self._claims = claims
        self._inventory = inventory
        self._allocator = allocator
        self._other_devices = lru_cache(1)(self._reaches_other_devices)  # once for all pods

    def events(self) -> list[ClusterEvent]:
        changed, anything = Action.ADD | Action.UPDATE, self._all_once_claims_exist
        return [
            ClusterEvent(NODES, Action.ADD | Action.UPDATE_NODE_TAINT, self._may_serve, anything),
            ClusterEvent(NODES, Action.UPDATE_NODE_LABEL, self._reach_changed, anything),
            ClusterEvent(
                NODES,
                Action.UPDATE_NODE_ALLOCATABLE,
                self._plugin_came_or_went,
                self._all_if_extended,
            ),
            ClusterEvent(OWN_POD, Action.UPDATE_POD_GENERATED_RESOURCE_CLAIM),
            ClusterEvent(RESOURCE_CLAIMS, changed, _own_claim_helps, claim_keys),
            ClusterEvent(RESOURCE_CLAIMS, Action.DELETE, concerns=self._left_over),
            ClusterEvent(
                RESOURCE_CLAIMS,
                Action.UPDATE | Action.DELETE,
                self._freed_its_kind,
                sieve=Sieve(_all_alike, _freed_devices),
            ),
            ClusterEvent(DEVICE_CLASSES, changed, concerns=self._class_names),
            # Another class may serve the resource now.
            ClusterEvent(DEVICE_CLASSES, Action.ALL, concerns=self._all_if_extended),
            *(
                ClusterEvent(rules, Action.UPDATE | Action.DELETE, _rules_differ, anything)
                for rules in DEVICE_TAINT_RULES
            ),
            # A deletion can uncover an older generation, or take away a device that `All` lacked.
            ClusterEvent(RESOURCE_SLICES, Action.ALL, _offers_differ, anything),
            ClusterEvent(PODS, Action.DELETE, self._may_have_held_devices, sieve=Sieve(_all_alike)),
        ]

    def _all_once_claims_exist(self, pod: Pod) -> list[Selector]:
        return [] if isinstance(self._claims.of(pod), str) else [Selector.EVERYTHING]

    def _all_if_extended(self, pod: Pod) -> list[Selector]:
        return [Selector.EVERYTHING] if self._extended.awaited_by(pod) else []

    def _left_over(self, pod: Pod) -> list[str]:
        return [claim.key for claim in self._claims.left_over(pod)]

    def _plugin_came_or_went(self, pod: Pod, old: Node, new: Node) -> bool:
        listed = new.allocatable.keys() - old.allocatable.keys()
        return not listed.isdisjoint(self._extended.unserved(pod)) or any(
            bool(old.allocatable.get(name)) != bool(new.allocatable.get(name))
            for name in self._extended.awaited_by(pod)
        )

    def _may_have_held_devices(self, pod: Pod, deleted: Pod, _new: None) -> bool:
        """A pod that has been bound frees its devices by way of its claims."""
        scheduled = deleted.status.condition("PodScheduled")
        has_claims = deleted.spec.resource_claims or self._extended.wanted_by(deleted)
        return bool(has_claims) and not (scheduled and scheduled.status == "True")

    def _existing_claims(self, pod: Pod) -> list[ResourceClaim]:
        claims = self._claims.of(pod)
        return [] if isinstance(claims, str) else claims

    def _class_names(self, pod: Pod) -> set[str]:
        return {
            exact.device_class_name
            for claim in self._existing_claims(pod)
            for request in claim.spec.devices.requests
            for exact in request.alternatives.values()
        } | {self._extended.class_of[name] for name in self._extended.awaited_by(pod)}

    def _freed_its_kind(self, pod: Pod, old: ResourceClaim, new: ResourceClaim | None) -> bool:
        if not _freed_devices(pod, old, new):
            return False
        freed = old.status.allocation
        devices = [each.device_id for each in freed.taken] if freed else None
        return any(
            devices is None or self._allocator.may_offer(name, devices)
            for name in self._class_names(pod)
        )

    def _may_serve(self, pod: Pod, _old: Node | None, new: Node) -> bool:
        self._inventory.restock()
        return self._other_devices(None, new, self._inventory.version) or not any(
            claim.spec.devices.requests and not self._claims.allocation(claim)
            for claim in self._existing_claims(pod)
        )

    def _reach_changed(self, pod: Pod, old: Node, new: Node) -> bool:
        self._inventory.restock()
        allocations = filter(None, map(self._claims.allocation, self._existing_claims(pod)))
        return self._other_devices(old, new, self._inventory.version) or any(
            _differs(each.node_selector, old, new) for each in allocations
        )

    def _reaches_other_devices(self, old: Node | None, new: Node, _version: int) -> bool:
        shared = self._inventory.shared_sites
        if old is None and (None in shared or new.name in self._inventory.local_sites):
            return True
        return any(_differs(each, old, new) for each in shared if isinstance(each, NodeSelector))


def _all_alike(pod: Pod) -> None:
    """For sieves that go by the event alone. A sample pod's claims may have changed or gone."""


def _differs(selector: NodeSelector | None, old: Node | None, new: Node) -> bool:
    return selector is not None and selector.matches(new) != bool(old and selector.matches(old))


def _offers_differ(pod: Pod, old: ResourceSlice | None, new: ResourceSlice | None) -> bool:
    return not (old and new and old.spec == new.spec)


def _rules_differ(pod: Pod, old: DeviceTaintRule, new: DeviceTaintRule | None) -> bool:
    """The eviction controller keeps writing a rule's status."""
    return new is None or old.spec != new.spec


def _own_claim_helps(pod: Pod, old: ResourceClaim | None, new: ResourceClaim) -> bool:
    return (
        old is None
        or old.status != new.status
        or old.metadata.owner_references != new.metadata.owner_references
    )


def _freed_devices(pod: Pod, old: ResourceClaim, new: ResourceClaim | None) -> bool:
    """With the finalizer but no allocation, it may have had devices held for a write in doubt."""
    allocation = new.status.allocation if new else None
    if old.status.allocation:
        return not old.status.allocation.is_same(allocation)
    return allocation is None and (new is None or FINALIZER in old.metadata.finalizers)
