from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pyscheduler.framework import (
    OWN_POD,
    PODS,
    Action,
    ClusterEvent,
    CycleState,
    Mask,
    Nodes,
    Pod,
    Pods,
    PodSet,
    PostFilterResult,
    PreemptionCandidate,
    Sieve,
    Status,
    Verdicts,
)
from pyscheduler.plugins.capacity_scheduling.quotas import (
    ELASTIC_QUOTAS,
    Quota,
    Quotas,
    respecified,
)
from pyscheduler.plugins.coscheduling.groups import group_of
from pyscheduler.plugins.node_resources import room
from pyscheduler.plugins.preemption import DefaultPreemption


class CapacityScheduling(DefaultPreemption):
    """Holds namespaces to their ElasticQuotas: `min` is guaranteed, and up to `max` is borrowed.

    It replaces DefaultPreemption at PostFilter, and takes the same args.
    """

    idle_points = ("reserve",)

    def __init__(self) -> None:
        super().__init__()
        self._quotas = Quotas(self.handle)

    def events(self) -> list[ClusterEvent]:
        freed = Action.DELETE | Action.UPDATE_POD_SCALE_DOWN
        return [
            *super().events(),
            ClusterEvent(PODS, freed, self._may_help, sieve=Sieve(_shape, self._helps)),
            ClusterEvent(OWN_POD, Action.UPDATE_POD_SCALE_DOWN),
            *(
                ClusterEvent(resource, Action.ALL, lambda _, old, new: respecified(old, new))
                for resource in ELASTIC_QUOTAS
            ),
        ]

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        for exceeded, reason in self._limits(pod, self.handle.nodes):
            if np.any(exceeded):
                return Status.unschedulable(
                    f"Pod {pod.key} is rejected in PreFilter because {reason}"
                )
        return None

    def _limits(self, pod: Pod, nodes: Nodes) -> Iterator[tuple[Mask | bool, str]]:
        """Whether each limit is exceeded: for each node, if the view has changes."""
        quotas = self._quotas
        quota = quotas.by_namespace.get(pod.namespace)
        if quota is None:
            return
        own, others = self._promised(pod)
        over_max = f"ElasticQuota {pod.namespace} is more than Max"
        for members, limits, promised, reason in (
            (quotas.pods_in(pod.namespace), quota.max, own, over_max),
            (
                quotas.pods_in_any(),
                quotas.total_min,
                own + others,
                "total ElasticQuota used is more than min",
            ),
        ):
            for resource, amount in _needs(pod):
                if resource in limits:
                    room = limits[resource] - members.requested(resource) - promised[resource]
                    change = nodes.change_in(members, resource)
                    yield (0 if change is None else change) + amount > room, reason

    def _promised(self, pod: Pod) -> tuple[Counter[str], Counter[str]]:
        """What nominated pods that come before this one will use: in its quota, and in others."""
        own, others = Counter[str](), Counter[str]()
        for nominee in self.handle.nominated_pods():
            quota = self._quotas.by_namespace.get(nominee.namespace)
            if quota is None or nominee.uid == pod.uid:
                continue
            if nominee.namespace == pod.namespace:
                own.update(dict(_needs(nominee)) if nominee.priority >= pod.priority else {})
            elif self._is_within_min(nominee, quota, Counter()):
                others.update(dict(_needs(nominee)))
        return own, others

    def _is_within_min(self, pod: Pod, quota: Quota, promised: Counter[str]) -> bool:
        """A pod that needs nothing that any quota guarantees has no `min` to be within."""
        used = self._quotas.pods_in(pod.namespace)
        needs = [need for need in _needs(pod) if need[0] in self._quotas.total_min]
        return bool(needs) and all(
            used.requested(resource) + promised[resource] + amount <= quota.min.get(resource, 0)
            for resource, amount in needs
        )

    # Preemption

    async def find_victims(
        self, state: CycleState, pod: Pod, verdicts: Verdicts, already_chosen: Sequence[Pod] = ()
    ) -> PreemptionCandidate | PostFilterResult:
        found = await super().find_victims(state, pod, verdicts, already_chosen)
        if isinstance(found, PostFilterResult):  # with other quotas there may be victims
            return replace(found, rejectors=found.rejectors | {self.name})
        return found

    def _evictable(self, pod: Pod, nodes: Nodes, leaving: Collection[Pod]) -> Pods:
        """Within its `min` a pod takes from borrowers. Otherwise only priority counts, at home."""
        quota = self._quotas.by_namespace.get(pod.namespace)
        if quota and self._is_within_min(pod, quota, self._promised(pod)[0]):
            return self._borrowed(pod, nodes, leaving)
        lower = super()._evictable(pod, nodes, leaving)
        if quota:
            return lower.subset(lower.isin(self._quotas.pods_in(pod.namespace)))
        return lower.subset(~lower.isin(self._quotas.pods_in_any()))

    def _borrowed(self, pod: Pod, nodes: Nodes, leaving: Collection[Pod]) -> Pods:
        """On each node, each borrower's least important pods, until it would be down to `min`."""
        pods = nodes.pods()
        node_of = nodes.positions(pods)
        in_turn = np.lexsort((-pods.start_time, pods.priority, node_of))
        pods, node_of = pods.subset(in_turn), node_of[in_turn]
        taken = np.zeros(len(pods), bool)
        for namespace, quota in self._quotas.by_namespace.items():
            everyone, staying = self._quotas.pods_in(namespace), self._quotas.staying_in(namespace)
            going = [each for each in leaving if each.namespace == namespace]
            for resource, _ in _needs(pod):
                floor = quota.min.get(resource, 0)
                if resource not in self._quotas.total_min or everyone.requested(resource) <= floor:
                    continue
                stays = pods.isin(staying) & ~pods.isin(going)
                borrowed = staying.requested(resource) - floor
                borrowed -= sum(each.requests.get(resource, 0) for each in going)
                amounts = pods.requests(resource) * stays
                before = np.cumsum(amounts) - amounts
                before -= before[np.searchsorted(node_of, node_of)]  # count from each node's first
                taken |= (amounts > 0) & (before < borrowed)
                taken |= pods.isin(everyone) & ~stays
        return pods.subset(taken)

    def _refusals(self, pod: Pod, view: Nodes) -> Iterator[tuple[Mask, str]]:
        for exceeded, reason in self._limits(pod, view):
            yield np.broadcast_to(exceeded, len(view)), reason

    def _could_have_evicted(self, pod: Pod, other: Pod) -> bool:
        return other.namespace != pod.namespace or other.priority < pod.priority

    # Hints

    def _may_help(self, pod: Pod, old: Pod, new: Pod | None) -> bool:
        quotas = self._quotas.by_namespace
        return pod.namespace in quotas and (
            old.namespace in quotas or self._helps_to_reclaim(pod, old, new)
        )

    def _helps(self, pod: Pod, old: Pod, new: Pod | None) -> bool:
        return pod.namespace in self._quotas.by_namespace and (
            self._eased_a_limit(pod, old, new) or self._helps_to_reclaim(pod, old, new)
        )

    def _eased_a_limit(self, pod: Pod, old: Pod, new: Pod | None) -> bool:
        """Whether it has freed a resource in which the pod was past `min`, `max` or the total."""
        quotas = self._quotas
        if old.namespace not in quotas.by_namespace:
            return False
        quota, used = quotas.by_namespace[pod.namespace], quotas.pods_in(pod.namespace)
        limits: list[tuple[PodSet, Mapping[str, int]]] = [(quotas.pods_in_any(), quotas.total_min)]
        if old.namespace == pod.namespace:
            limits.append((used, quota.max))
            if self._is_within_min(pod, quota, Counter()):
                limits.append((used, quota.min))
        is_member = group_of(pod) is not None  # a gang needs more than any one member does
        nominees = self.handle.nominated_pods()
        for resource in pod.requests.keys() & old.requests.keys():
            freed = old.requests[resource] - room.held(new, resource)
            if pod.requests[resource] > 0 and freed > 0:
                more = freed + sum(room.held(each, resource) for each in (pod, *nominees))
                for members, limit in limits:
                    if resource in limit and (
                        is_member or members.requested(resource) + more > limit[resource]
                    ):
                        return True
        return False

    def _helps_to_reclaim(self, pod: Pod, old: Pod, new: Pod | None) -> bool:
        """Borrowers of any priority may be victims, which NodeResourcesFit's hint does not know."""
        node, quotas = self.handle.node(old.spec.node_name), self._quotas.by_namespace
        is_member = group_of(pod) is not None  # several members may want this node
        return (
            node is not None
            and (is_member or room.was_in_the_way(self.handle, pod.requests, node, old, new))
            and self._is_within_min(pod, quotas[pod.namespace], Counter())
            and any(self._borrows(each, pod) for each in {other.namespace for other in node.pods})
        )

    def _borrows(self, namespace: str, pod: Pod) -> bool:
        """Whether it is above its `min` in anything that the pod could reclaim."""
        quotas = self._quotas
        quota = quotas.by_namespace.get(namespace)
        return quota is not None and any(
            quotas.pods_in(namespace).requested(resource) > quota.min.get(resource, 0)
            for resource in pod.requests.keys() & quotas.total_min.keys()
        )


def _shape(pod: Pod) -> Hashable:
    return pod.namespace, group_of(pod) is None, *pod.requests.items()


def _needs(pod: Pod) -> list[tuple[str, int]]:
    return [(resource, amount) for resource, amount in pod.requests.items() if amount > 0]
