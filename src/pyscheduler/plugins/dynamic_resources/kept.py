"""Where a node is kept for waiting members of a gang, so are the devices that they need there.

In a profile that evicts or moves pods for devices, the same goes for lone pods. In any profile, it
goes for the stand-ins of moved pods.
"""

from collections.abc import Sequence

import numpy as np

from pyscheduler.framework import Handle, Holding, Ledger, Mask, NodeInfo, Nodes, Pod, Pods, Status
from pyscheduler.plugins.dynamic_resources.allocator import Allocator
from pyscheduler.plugins.dynamic_resources.claims import Claims, claim_keys
from pyscheduler.plugins.dynamic_resources.extended import ExtendedResources, with_extended
from pyscheduler.plugins.dynamic_resources.inventory import Inventory
from pyscheduler.plugins.dynamic_resources.objects import Allocation, ResourceClaim

_FOR_A_GANG = Status.unschedulable("node(s) had devices that are kept for a gang")
_FOR_A_JOB = Status.unschedulable("node(s) had devices that are kept for another job")


class KeptDevices:
    def __init__(
        self,
        handle: Handle,
        claims: Claims,
        inventory: Inventory,
        allocator: Allocator,
        extended: ExtendedResources,
    ) -> None:
        self._handle = handle
        self._claims = claims
        self._allocator = allocator
        self._extended = extended
        self._outlasted: Ledger[str, Allocation] = handle.ledger(
            "outlasted", lambda _key, old, new: inventory.replace(new, old)
        )
        """Within a plan, the claims whose devices count as free."""

    @property
    def status(self) -> Status:
        return _FOR_A_JOB if self._evicts_for_devices else _FOR_A_GANG

    @property
    def _evicts_for_devices(self) -> bool:
        plugins = self._handle.plugins_at("postFilter")
        return any(each.eviction_rules.for_devices or each.move_rules for each in plugins)

    def assume_ended(self, members: Sequence[Pod], pods: Pods) -> None:
        """Free, for the rest of the plan, the devices that only those pods use.

        With no pods, and for members that have preempted or been promised a start, they are the
        devices of pods that have gone, whose claims the controller has yet to release.
        """
        if not any(map(self._uses_devices, members)):
            return
        users = {pod.uid: pod for pod in pods if self._uses_devices(pod)}
        needed = {key for member in members for key in claim_keys(member)}
        if not len(pods) and any(map(self._awaits_room, members)):
            for key, claim in self._claims.shown.items():
                if claim.status.allocation and key not in needed and self._is_orphaned(claim):
                    self._outlasted[key] = claim.status.allocation
        for pod in users.values():
            own = filter(None, map(self._claims.shown.get, claim_keys(pod)))
            for claim in (*own, *self._claims.left_over(pod)):
                allocation, consumers = claim.status.allocation, claim.status.reserved_for
                is_theirs = all(each.uid in users for each in consumers) and claim.key not in needed
                if allocation and is_theirs:
                    self._outlasted[claim.key] = allocation

    def _awaits_room(self, pod: Pod) -> bool:
        return bool(pod.status.nominated_node_name or self._handle.promised_start(pod))

    def _is_orphaned(self, claim: ResourceClaim) -> bool:
        handle, consumers = self._handle, claim.status.reserved_for
        return bool(consumers) and all(
            each.resource == "pods"
            and handle.holding(each.uid) is Holding.NOTHING
            and not handle.pending_pod(each.uid)
            for each in consumers
        )

    def _uses_devices(self, pod: Pod) -> bool:
        return bool(pod.spec.resource_claims or self._extended.wanted_by(pod))

    def at_risk(self, pod: Pod, nodes: Nodes) -> Mask:
        """Where the pod's claims and those of the members cannot all be served."""
        for_all = self._evicts_for_devices
        members = {
            each.uid: each
            for each in self._handle.nominated_pods(stand_ins=True)
            if self._uses_devices(each)
            and (for_all or each.is_stand_in or self._handle.gang_of(each))
        }
        together = {}
        kept = nodes.named(each.spec.node_name for each in members.values())
        for position in np.flatnonzero(kept).tolist():
            added = [p for p, sign in nodes.changes_at(position) if sign > 0 and p.uid in members]
            if added and (node := self._handle.node(added[0].spec.node_name)):
                theirs = [claim for each in added for claim in self._unallocated(each, node)]
                if theirs and (ours := self._unallocated(pod, node)):
                    together[position] = list({c.key: c for c in (*theirs, *ours)}.values())
        return self._allocator.lacking(together, nodes)

    def _unallocated(self, pod: Pod, node: NodeInfo) -> list[ResourceClaim]:
        claims, problem = self._claims.of(pod), self._allocator.problem
        usable = [] if isinstance(claims, str) else [each for each in claims if not problem(each)]
        own = [claim for claim in usable if not self._claims.allocation(claim)]
        return with_extended(own, self._extended.claim_on(pod, node))
