from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from pyscheduler.framework import (
    NO_PREEMPTION,
    ArgsError,
    Behaviour,
    ClusterEvent,
    CycleState,
    Duration,
    Finding,
    Floats,
    Ints,
    Mask,
    NodeInfo,
    Nodes,
    Plugin,
    PluginArgs,
    Pod,
    Pods,
    Rejections,
    Reuse,
    Status,
    Supply,
    Verdicts,
    scale_to_max,
)
from pyscheduler.plugins.dynamic_resources import findings
from pyscheduler.plugins.dynamic_resources.allocator import Allocator
from pyscheduler.plugins.dynamic_resources.cards import CardChooser, SharedCards
from pyscheduler.plugins.dynamic_resources.claims import Claims
from pyscheduler.plugins.dynamic_resources.demand import UNFINISHED
from pyscheduler.plugins.dynamic_resources.extended import ExtendedResources, with_extended
from pyscheduler.plugins.dynamic_resources.free import FreeDevices
from pyscheduler.plugins.dynamic_resources.hints import Hints
from pyscheduler.plugins.dynamic_resources.inventory import Inventory
from pyscheduler.plugins.dynamic_resources.kept import KeptDevices
from pyscheduler.plugins.dynamic_resources.objects import (
    MAX_CONSUMERS_PER_CLAIM,
    Allocation,
    ResourceClaim,
)
from pyscheduler.plugins.dynamic_resources.prebind import PreBind, Reservation
from pyscheduler.plugins.dynamic_resources.readiness import Readiness
from pyscheduler.plugins.dynamic_resources.tally import Tally
from pyscheduler.plugins.dynamic_resources.writer import Writer

_NOT_AVAILABLE = Status.unresolvable("resourceclaim not available on the node")
_LEFT_OVER = Status.unresolvable("cannot schedule extended resource claim")
_UNLISTED = Status.unresolvable("cannot fit resource")
_NOTHING_TO_ADD = Status.unschedulable()
_UNFINISHED = Status.unresolvable(UNFINISHED.text)


@dataclass
class _Needs:
    """A pod's claims during one attempt."""

    unallocated: list[ResourceClaim] = field(default_factory=list)
    allocated: list[tuple[ResourceClaim, Allocation]] = field(default_factory=list)
    left_over: list[ResourceClaim] = field(default_factory=list)
    reservation: Reservation | None = None


class DynamicResources(Plugin):
    """Allocates devices to a pod's ResourceClaims and extended resources, in reach of its node."""

    class Args(PluginArgs):
        filter_timeout: Duration = Duration(10)
        binding_timeout: Duration = Duration(600)

        def __post_init__(self) -> None:
            if self.filter_timeout < 0:
                raise ArgsError("filterTimeout", "must be zero or positive")
            if self.binding_timeout < 1:
                raise ArgsError("bindingTimeout", "must be at least 1 second")

    args: Args

    def __init__(self) -> None:
        handle = self.handle
        self.timeout += self.args.binding_timeout + 1  # PreBind's own limits come first
        self._scores = handle.kubernetes_version.has(Behaviour.SCORE_DEVICE_PREFERENCES)
        self._supplies: dict[str, Callable[[Nodes], Supply]] = {}
        inventory = Inventory(handle)
        self._claims = Claims(handle, inventory)
        self._allocator = Allocator(handle, inventory, self.args.filter_timeout)
        self._extended = ExtendedResources(handle, self._serve)
        self._kept = KeptDevices(handle, self._claims, inventory, self._allocator, self._extended)
        self.tally = Tally(self._claims, inventory, self._allocator, self._extended)
        self.free_devices = FreeDevices(handle, inventory, self._allocator, self._extended)
        self.shared_cards = SharedCards(self._claims, inventory, self._allocator)
        self._writer = Writer(handle, self._claims)
        self._readiness = Readiness(handle, self._claims, self.args.binding_timeout)
        self._pre_bind = PreBind(handle, self._claims, self._writer, self._readiness)
        self._hints = Hints(self._claims, inventory, self._allocator, self._extended)

    def events(self) -> list[ClusterEvent]:
        return self._hints.events()

    def supplied_resources(self) -> Mapping[str, Callable[[Nodes], Supply]]:
        return self._supplies

    def _serve(self, class_of: Mapping[str, str]) -> None:
        supply = self._allocator.supply
        self._supplies = {resource: partial(supply, name) for resource, name in class_of.items()}

    def pre_enqueue(self, pod: Pod) -> Status | None:
        if pod.spec.resource_claims and isinstance(missing := self._claims.of(pod), str):
            return Status.unresolvable(missing)
        return None

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        claims = self._claims.of(pod) if pod.spec.resource_claims else []
        if isinstance(claims, str):
            return Status.unresolvable(claims)
        if not (claims or self._has_extended_resources(pod)):
            return Status.skip()
        needs = _Needs(left_over=self._claims.left_over(pod))
        for claim in claims:
            if allocation := self._claims.allocation(claim):
                if len(claim.other_consumers(pod.uid)) >= MAX_CONSUMERS_PER_CLAIM:
                    return Status.unresolvable("resourceclaim in use")
                needs.allocated.append((claim, allocation))
            elif problem := self._allocator.problem(claim):
                return Status.unresolvable(problem)
            else:
                needs.unallocated.append(claim)
        if problem := self._allocator.excess(needs.unallocated):
            return Status.unresolvable(problem)
        state[self] = needs
        return None

    def reuse_for_replicas(self, pod: Pod) -> Reuse | None:
        return None if pod.spec.resource_claims or self._has_extended_resources(pod) else Reuse()

    def _has_extended_resources(self, pod: Pod) -> bool:
        return bool(self._extended.wanted_by(pod) or pod.status.extended_resource_claim_status)

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejections | Status | None:
        # A profile may have disabled this plugin's PreFilter alone.
        if self not in state and (status := self.pre_filter(state, pod)):
            return status if status.is_rejection else None
        needs: _Needs = state[self]
        if needs.left_over:
            return _LEFT_OVER
        in_plan = state.workload is not None or self.handle.in_what_if
        rejections = [
            (mask if where is None else mask & where, status)
            for where, claims in self._to_allocate(pod, needs.unallocated, nodes)
            for mask, status in self._allocator.rejections(pod, claims, nodes, in_plan)
        ]
        if self._extended.unserved(pod):
            unlisted = self._extended.unlisted(pod, nodes)
            rejections = [(unlisted, _UNLISTED), *((m & ~unlisted, s) for m, s in rejections)]
        if any(status == _UNFINISHED and mask.any() for mask, status in rejections):
            state[NO_PREEMPTION] = True  # a node that has no answer yet may have room
        if needs.allocated:
            unavailable = np.zeros(len(nodes), bool)
            for claim, allocation in needs.allocated:
                unavailable |= self._unavailable(claim, allocation, nodes)
            _reject_too(rejections, unavailable, _NOT_AVAILABLE)
        if nodes.is_changed:
            _reject_too(rejections, self._kept.at_risk(pod, nodes), self._kept.status)
        return rejections

    def _to_allocate(
        self, pod: Pod, own: list[ResourceClaim], nodes: Nodes
    ) -> Iterator[tuple[Mask | None, list[ResourceClaim]]]:
        """The claims that need devices, each set after the nodes where it does. None is all."""
        if not self._extended.wanted_by(pod):
            yield None, own
            return
        for where, extended in self._extended.variants(pod, nodes):
            yield where, with_extended(own, extended)

    def _unavailable(self, claim: ResourceClaim, allocation: Allocation, nodes: Nodes) -> Mask:
        if self._readiness.why_hopeless(claim):
            return np.ones(len(nodes), bool)
        selector = allocation.node_selector
        return ~nodes.matching(selector) if selector else np.zeros(len(nodes), bool)

    def explain(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Finding]:
        if needs := state.get(self):
            yield from map(findings.left_over, needs.left_over)
            alone = self.handle.nodes.subset(np.array([node.row]))
            claims = with_extended(needs.unallocated, self._extended.claim_on(pod, node))
            yield from findings.shortages(self._allocator, claims, alone)
            for claim, allocation in needs.allocated:
                if reason := self._readiness.why_hopeless(claim):
                    yield Finding(reason)
                elif self._unavailable(claim, allocation, alone)[0]:
                    yield findings.out_of_reach(claim, allocation)

    async def post_filter(self, state: CycleState, pod: Pod, verdicts: Verdicts) -> Status:
        """Give up an allocation that no one uses, if it keeps the pod off a node."""
        may_write = not self.handle.in_what_if
        if may_write and (left_over := self._claims.left_over(pod)):
            for claim in left_over:
                self._writer.delete(claim, pod)
            return Status.unschedulable("deletion of ResourceClaim completed")
        needs: _Needs | None = state.get(self)
        if needs is None:
            if may_write and pod.spec.resource_claims and self.handle.gang_of(pod):
                self._untie(pod)
            return _NOTHING_TO_ADD
        blocked = [each.where for each in verdicts.blamed if each.status == _NOT_AVAILABLE]
        idle = [
            claim
            for claim, allocation in needs.allocated
            if claim.status.allocation
            and not claim.other_consumers(pod.uid)
            and any(self._unavailable(claim, allocation, verdicts.nodes)[w].any() for w in blocked)
        ]
        if not (idle and may_write):
            return Status.unschedulable("still not schedulable")
        self._writer.deallocate(self.handle.random.choice(idle), pod)
        return Status.unschedulable("deallocation of ResourceClaim completed")

    def _untie(self, member: Pod) -> None:
        """Its gang waits, perhaps because an allocation that no one uses ties it down."""
        claims = self._claims.of(member)
        for claim in () if isinstance(claims, str) else claims:
            is_tied = claim.status.allocation and claim.status.allocation.node_selector
            if (
                (is_tied or self._readiness.why_hopeless(claim))
                and not claim.other_consumers(member.uid)
                and claim.key not in self._claims.holds
            ):
                self._writer.deallocate(claim, member)

    def pre_score(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        return None if self._scores and self in state else Status.skip()

    def score_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Ints | Floats | int:
        """Favours the nodes that meet the earlier entries of `firstAvailable`."""
        needs: _Needs | None = state.get(self)
        if needs is None or not self._scores:
            return 0
        settled = sum(_preference(claim, allocation) for claim, allocation in needs.allocated)
        scores = np.full(len(nodes), settled)
        for where, claims in self._to_allocate(pod, needs.unallocated, nodes):
            if where is None:
                scores += self._allocator.preferences(claims, nodes)
            else:
                scores[where] += self._allocator.preferences(claims, nodes.subset(where))
        return scale_to_max(scores)

    def reserve(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        needs: _Needs | None = state.get(self)
        if needs is None:
            return None
        node = self.handle.node(node_name)
        if node is None:
            return Status.error(f'node "{node_name}" not found')
        allocated, extended = list(needs.allocated), self._extended.claim_on(pod, node)
        if claims := with_extended(needs.unallocated, extended):
            allocations = self._allocator.allocate(claims, node, self._card_costs(pod, node))
            if isinstance(allocations, Status):
                return allocations
            allocated += zip(claims, allocations, strict=True)
        # A new object, since a clone of the state shares the old one.
        state[self] = _Needs(allocated=allocated, reservation=Reservation(allocated, extended))
        for claim, allocation in allocated:
            if claim.status.allocation is None:
                self._claims.hold(pod, claim, allocation)
        return None

    def _card_costs(self, pod: Pod, node: NodeInfo) -> Mapping[int, float]:
        for scorer in self.handle.plugins_at("score"):
            if isinstance(scorer, CardChooser):
                return scorer.card_costs(pod, node)
        return {}

    def unreserve(self, state: CycleState, pod: Pod, node_name: str) -> None:
        if (needs := state.get(self)) and needs.reservation and not self.handle.in_what_if:
            self._pre_bind.undo(needs.reservation, pod)

    def assume_ended(self, members: Sequence[Pod], pods: Pods) -> None:
        self._kept.assume_ended(members, pods)

    def pre_bind_pre_flight(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        return None if self in state else Status.skip()

    async def pre_bind(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        needs: _Needs = state[self]
        # A profile may have disabled this plugin's Reserve alone.
        reservation = needs.reservation or Reservation(needs.allocated, None)
        return await self._pre_bind.run(reservation, pod, node_name)


def _reject_too(rejections: list[tuple[Mask, Status]], where: Mask, status: Status) -> None:
    for rejected, _ in rejections:
        where &= ~rejected
    rejections.append((where, status))


def _preference(claim: ResourceClaim, allocation: Allocation) -> int:
    met = {result.request for result in allocation.devices.results}
    preferences = (request.preferences for request in claim.spec.devices.requests)
    return sum(score for each in preferences for name, score in each.items() if name in met)
