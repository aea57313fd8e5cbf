from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from pyscheduler.framework import (
    NO_PREEMPTION,
    ArgsError,
    ClusterEvent,
    CycleState,
    Duration,
    Finding,
    Mask,
    NodeInfo,
    Nodes,
    Plugin,
    PluginArgs,
    Pod,
    Rejections,
    Status,
    Verdicts,
)
from pyscheduler.plugins.dynamic_resources import findings
from pyscheduler.plugins.dynamic_resources.allocator import Allocator
from pyscheduler.plugins.dynamic_resources.claims import Claims
from pyscheduler.plugins.dynamic_resources.demand import UNFINISHED
from pyscheduler.plugins.dynamic_resources.hints import Hints
from pyscheduler.plugins.dynamic_resources.inventory import Inventory
from pyscheduler.plugins.dynamic_resources.objects import (
    MAX_CONSUMERS_PER_CLAIM,
    Allocation,
    ResourceClaim,
)
from pyscheduler.plugins.dynamic_resources.writer import ClaimChanged, Writer

_NOT_AVAILABLE = Status.unresolvable("resourceclaim not available on the node")
_KEPT = Status.unschedulable("node(s) had devices that are kept for a gang")
_NOTHING_TO_ADD = Status.unschedulable()
_UNFINISHED = Status.unresolvable(UNFINISHED.text)


@dataclass
class _Needs:
    """A pod's claims during one attempt. Reserve moves them all to `allocated`."""

    unallocated: list[ResourceClaim] = field(default_factory=list)
    allocated: list[tuple[ResourceClaim, Allocation]] = field(default_factory=list)
    written: list[ResourceClaim] = field(default_factory=list)


class DynamicResources(Plugin):
    """Allocates devices to a pod's ResourceClaims, within reach of its node."""

    class Args(PluginArgs):
        filter_timeout: Duration = Duration(10)

        def __post_init__(self) -> None:
            if self.filter_timeout < 0:
                raise ArgsError("filterTimeout", "must be zero or positive")

    args: Args

    def __init__(self) -> None:
        inventory = Inventory(self.handle)
        self._claims = Claims(self.handle, inventory)
        self._allocator = Allocator(self.handle, inventory, self.args.filter_timeout)
        self._writer = Writer(self.handle, self._claims)
        self._hints = Hints(self._claims, inventory, self._allocator)

    def events(self) -> list[ClusterEvent]:
        return self._hints.events()

    def pre_enqueue(self, pod: Pod) -> Status | None:
        if pod.spec.resource_claims and isinstance(missing := self._claims.of(pod), str):
            return Status.unresolvable(missing)
        return None

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        if not pod.spec.resource_claims:
            return Status.skip()
        claims = self._claims.of(pod)
        if isinstance(claims, str):
            return Status.unresolvable(claims)
        if not claims:
            return Status.skip()
        needs = _Needs()
        for claim in claims:
            if allocation := self._claims.allocation(claim):
                problem = _why_unusable(claim, allocation, pod)
                needs.allocated.append((claim, allocation))
            else:
                problem = self._allocator.problem(claim)
                needs.unallocated.append(claim)
            if problem:
                return Status.unresolvable(problem)
        if problem := self._allocator.excess(needs.unallocated):
            return Status.unresolvable(problem)
        state[self] = needs
        return None

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejections | Status | None:
        # A profile may have disabled this plugin's PreFilter alone.
        if self not in state and (status := self.pre_filter(state, pod)):
            return status if status.is_rejection else None
        needs: _Needs = state[self]
        in_plan = state.workload is not None or self.handle.in_what_if
        rejections = list(self._allocator.rejections(pod, needs.unallocated, nodes, in_plan))
        if any(status == _UNFINISHED for _, status in rejections):
            state[NO_PREEMPTION] = True  # a node that has no answer yet may have room
        if needs.allocated:
            unreachable = np.zeros(len(nodes), bool)
            for _, allocation in needs.allocated:
                unreachable |= _out_of_reach(allocation, nodes)
            _reject_too(rejections, unreachable, _NOT_AVAILABLE)
        if needs.unallocated and nodes.is_changed:
            _reject_too(rejections, self._kept_for_gangs(needs.unallocated, nodes), _KEPT)
        return rejections

    def _kept_for_gangs(self, claims: list[ResourceClaim], nodes: Nodes) -> Mask:
        """Where the claims would take devices from the members for which the node is kept."""
        waiting = (pod for pod in self.handle.nominated_pods() if pod.spec.resource_claims)
        members = {pod.uid: pod for pod in waiting if self.handle.gang_of(pod)}
        together = {}
        kept = nodes.named(pod.spec.node_name for pod in members.values())
        for position in np.flatnonzero(kept).tolist():
            added = [pod for pod, sign in nodes.changes_at(position) if sign > 0]
            theirs = [c for p in added if p.uid in members for c in self._unallocated(p)]
            if theirs:
                together[position] = list({each.key: each for each in (*theirs, *claims)}.values())
        return self._allocator.lacking(together, nodes)

    def _unallocated(self, pod: Pod) -> list[ResourceClaim]:
        claims, problem = self._claims.of(pod), self._allocator.problem
        usable = [] if isinstance(claims, str) else [each for each in claims if not problem(each)]
        return [claim for claim in usable if not self._claims.allocation(claim)]

    def explain(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Finding]:
        if needs := state.get(self):
            alone = self.handle.nodes.subset(np.array([node.row]))
            yield from findings.shortages(self._allocator, needs.unallocated, alone)
            for claim, allocation in needs.allocated:
                if _out_of_reach(allocation, alone)[0]:
                    yield findings.out_of_reach(claim, allocation)

    async def post_filter(self, state: CycleState, pod: Pod, verdicts: Verdicts) -> Status:
        """Give up an allocation that no one uses, if it keeps the pod off a node."""
        needs: _Needs | None = state.get(self)
        if needs is None:
            if pod.spec.resource_claims and self.handle.gang_of(pod):
                self._untie(pod)
            return _NOTHING_TO_ADD
        blocked = [each.where for each in verdicts.blamed if each.status == _NOT_AVAILABLE]
        idle = [
            claim
            for claim, allocation in needs.allocated
            if claim.status.allocation
            and not claim.other_consumers(pod.uid)
            and any(_out_of_reach(allocation, verdicts.nodes)[where].any() for where in blocked)
        ]
        if not idle or self.handle.in_what_if:
            return Status.unschedulable("still not schedulable")
        self._writer.deallocate(self.handle.random.choice(idle), pod)
        return Status.unschedulable("deallocation of ResourceClaim completed")

    def _untie(self, member: Pod) -> None:
        """Its gang waits, perhaps because an allocation that no one uses ties it to a node."""
        claims = self._claims.of(member)
        for claim in () if isinstance(claims, str) or self.handle.in_what_if else claims:
            is_tied = claim.status.allocation and claim.status.allocation.node_selector
            if (
                is_tied
                and not claim.other_consumers(member.uid)
                and claim.key not in self._claims.holds
            ):
                self._writer.deallocate(claim, member)

    def reserve(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        needs: _Needs | None = state.get(self)
        if needs is None:
            return None
        if needs.unallocated:
            node = self.handle.node(node_name)
            if node is None:
                return Status.error(f'node "{node_name}" not found')
            allocations = self._allocator.allocate(needs.unallocated, node)
            if isinstance(allocations, Status):
                return allocations
            chosen = zip(needs.unallocated, allocations, strict=True)
            needs = state[self] = _Needs(allocated=[*needs.allocated, *chosen])
        for claim, allocation in needs.allocated:
            if claim.status.allocation is None:
                self._claims.hold(pod, claim, allocation)
        return None

    def unreserve(self, state: CycleState, pod: Pod, node_name: str) -> None:
        if needs := state.get(self):
            for claim in needs.written:
                self._writer.unreserve(claim, pod)

    def pre_bind_pre_flight(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        return None if self in state else Status.skip()

    async def pre_bind(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        needs: _Needs = state[self]
        for claim, allocation in needs.allocated:
            needs.written.append(claim)
            try:
                await self._writer.reserve(claim, allocation, pod)
            except ClaimChanged as change:
                return Status.error(str(change))
        return None


def _reject_too(rejections: list[tuple[Mask, Status]], where: Mask, status: Status) -> None:
    for rejected, _ in rejections:
        where &= ~rejected
    rejections.append((where, status))


def _why_unusable(claim: ResourceClaim, allocation: Allocation, pod: Pod) -> str | None:
    if len(claim.other_consumers(pod.uid)) >= MAX_CONSUMERS_PER_CLAIM:
        return "resourceclaim in use"
    if any(result.binding_conditions for result in allocation.devices.results):
        return f"resource claim {claim.key}: pyscheduler does not support bindingConditions"
    return None


def _out_of_reach(allocation: Allocation, nodes: Nodes) -> Mask:
    selector = allocation.node_selector
    return ~nodes.matching(selector) if selector else np.zeros(len(nodes), bool)
