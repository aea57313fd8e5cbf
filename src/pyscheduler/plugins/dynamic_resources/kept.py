"""Where a node is kept for waiting members of a gang, so are the devices that they need there."""

from dataclasses import dataclass

import numpy as np

from pyscheduler.framework import Handle, Mask, NodeInfo, Nodes, Pod
from pyscheduler.plugins.dynamic_resources.allocator import Allocator
from pyscheduler.plugins.dynamic_resources.claims import Claims
from pyscheduler.plugins.dynamic_resources.extended import ExtendedResources, with_extended
from pyscheduler.plugins.dynamic_resources.objects import ResourceClaim


@dataclass
class KeptDevices:
    handle: Handle
    claims: Claims
    allocator: Allocator
    extended: ExtendedResources

    def at_risk(self, pod: Pod, nodes: Nodes) -> Mask:
        """Where the pod's claims and those of the members cannot all be served."""
        members = {
            each.uid: each
            for each in self.handle.nominated_pods()
            if (each.spec.resource_claims or self.extended.wanted_by(each))
            and self.handle.gang_of(each)
        }
        together = {}
        kept = nodes.named(each.spec.node_name for each in members.values())
        for position in np.flatnonzero(kept).tolist():
            added = [p for p, sign in nodes.changes_at(position) if sign > 0 and p.uid in members]
            if added and (node := self.handle.node(added[0].spec.node_name)):
                theirs = [claim for each in added for claim in self._unallocated(each, node)]
                if theirs and (ours := self._unallocated(pod, node)):
                    together[position] = list({c.key: c for c in (*theirs, *ours)}.values())
        return self.allocator.lacking(together, nodes)

    def _unallocated(self, pod: Pod, node: NodeInfo) -> list[ResourceClaim]:
        claims, problem = self.claims.of(pod), self.allocator.problem
        usable = [] if isinstance(claims, str) else [each for each in claims if not problem(each)]
        own = [claim for claim in usable if not self.claims.allocation(claim)]
        return with_extended(own, self.extended.claim_on(pod, node))
