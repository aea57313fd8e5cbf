"""Which changes could help a pod that its quota, or another's guarantee, has kept waiting."""

from collections.abc import Hashable

from pyscheduler.framework import OWN_POD, PODS, Action, ClusterEvent, Handle, Pod, Selector, Sieve
from pyscheduler.plugins.capacity_scheduling.quotas import (
    ELASTIC_QUOTAS,
    Pool,
    Quota,
    Quotas,
    respecified,
)
from pyscheduler.plugins.node_resources import room


class Hints:
    def __init__(self, handle: Handle, quotas: Quotas) -> None:
        self._handle = handle
        self._quotas = quotas

    def events(self) -> list[ClusterEvent]:
        freed = Action.DELETE | Action.UPDATE_POD_SCALE_DOWN
        return [
            ClusterEvent(PODS, freed, self._may_help, sieve=Sieve(_shape, self._helps)),
            ClusterEvent(PODS, freed, self._may_now_be_owed, self._own_pods_of_a_member),
            ClusterEvent(PODS, Action.UPDATE_POD_OVERDUE, self._both_have_quotas),
            ClusterEvent(OWN_POD, Action.UPDATE_POD_SCALE_DOWN),
            *(
                ClusterEvent(resource, Action.ALL, lambda _, old, new: respecified(old, new))
                for resource in ELASTIC_QUOTAS
            ),
        ]

    def _both_have_quotas(self, pod: Pod, old: Pod, _new: Pod | None) -> bool:
        return self._quotas.by_namespace.keys() >= {pod.namespace, old.namespace}

    def _may_help(self, pod: Pod, old: Pod, new: Pod | None) -> bool:
        return self._both_have_quotas(pod, old, new) or self._helps_to_reclaim(pod, old, new)

    def _helps(self, pod: Pod, old: Pod, new: Pod | None) -> bool:
        return self._eased_a_limit(pod, old, new) or self._helps_to_reclaim(pod, old, new)

    def _own_pods_of_a_member(self, pod: Pod) -> list[Selector]:
        """A gang that lacks room hears of little else, but these can bring it within its `min`."""
        quota = self._quotas.by_namespace.get(pod.namespace)
        return [quota.selector] if quota and self._handle.gang_of(pod) else []

    def _may_now_be_owed(self, pod: Pod, old: Pod, _new: Pod | None) -> bool:
        quota = self._quotas.by_namespace.get(pod.namespace)
        return (
            quota is not None
            and bool(quota.guaranteed(old.requests))
            and self._fits_min(pod, quota)
        )

    def _fits_min(self, pod: Pod, quota: Quota) -> bool:
        names = quota.guaranteed(pod.requests)
        return bool(names) and all(
            self._quotas.used(quota, name) + pod.requests[name] <= quota.min[name] for name in names
        )

    def _eased_a_limit(self, pod: Pod, old: Pod, new: Pod | None) -> bool:
        """Whether it has freed a resource in which the pod was past `min`, `max` or the total."""
        if not self._both_have_quotas(pod, old, new):
            return False
        quotas, nominees = self._quotas, self._handle.nominated_pods()
        quota, at_home = quotas.by_namespace[pod.namespace], old.namespace == pod.namespace
        for name in pod.requests.keys() & old.requests.keys():
            freed = old.requests[name] - room.held(new, name)
            limits: list[tuple[Quota | Pool, int]] = []
            if pool := quotas.pools.get(name):
                limits.append((pool, pool.total_min))
            if at_home and name in quota.max:
                limits.append((quota, quota.max[name]))
            if at_home and name in quota.min and self._fits_min(pod, quota):
                limits.append((quota, quota.min[name]))
            more = freed + sum(room.held(each, name) for each in (pod, *nominees))
            was_past = any(quotas.used(scope, name) + more > limit for scope, limit in limits)
            if pod.requests[name] > 0 and freed > 0 and was_past:
                return True
        return False

    def _helps_to_reclaim(self, pod: Pod, old: Pod, new: Pod | None) -> bool:
        """Borrowers of any priority may be victims, which NodeResourcesFit's hint does not know."""
        node, quotas = self._handle.node(old.spec.node_name), self._quotas.by_namespace
        quota = quotas.get(pod.namespace)
        return (
            node is not None
            and quota is not None
            and room.was_in_the_way(self._handle, pod.requests, node, old, new)
            and self._fits_min(pod, quota)
            and any(
                self._borrows(quotas[n], pod)
                for n in {p.namespace for p in node.pods} & quotas.keys()
            )
        )

    def _borrows(self, quota: Quota, pod: Pod) -> bool:
        """Whether it is above its `min` in anything that the pod could reclaim."""
        return any(
            self._quotas.used(quota, name) > quota.min.get(name, 0)
            for name in pod.requests.keys() & self._quotas.pools.keys()
        )


def _shape(pod: Pod) -> Hashable:
    return pod.namespace, *pod.requests.items()
