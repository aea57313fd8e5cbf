from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from weakref import WeakSet

import numpy as np

from pyscheduler.framework import (
    ClusterEvent,
    Code,
    CycleState,
    Excess,
    Guarantees,
    HeldRoom,
    Mask,
    Pod,
    Pods,
    Status,
    Workload,
)
from pyscheduler.plugins.capacity_scheduling.hints import Hints
from pyscheduler.plugins.capacity_scheduling.quotas import Pool, Quota, Quotas
from pyscheduler.plugins.default_preemption import DefaultPreemption, is_system_critical
from pyscheduler.plugins.wording import OVER_QUOTA, quantity


class _Limit(NamedTuple):
    scope: Quota | Pool
    resource: str
    asked: int
    used: int
    allowed: int

    def figures(self) -> str:
        asked, used, allowed = (quantity(self.resource, each) for each in self[2:])
        return f"{self.resource}: {asked} asked, {used} used, {allowed} allowed"


class CapacityScheduling(DefaultPreemption):
    """Holds namespaces to their ElasticQuotas: `min` is guaranteed, and up to `max` is borrowed.

    It replaces DefaultPreemption at PostFilter, and takes the same args.
    """

    idle_points = ("reserve",)

    def __init__(self) -> None:
        super().__init__()
        self._quotas = Quotas(self.handle)
        self._seen = WeakSet[Workload]()
        """Those whose pods have come by this class's `pre_filter`."""

    def events(self) -> list[ClusterEvent]:
        return Hints(self.handle, self._quotas).events()

    # Limits.

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        if state.workload is not None:  # its plan checks it as a whole
            self._seen.add(state.workload)
            return None
        for limit in self._passed_limits(Workload.of(pod)):
            why = "total ElasticQuota used is more than min"
            if isinstance(limit.scope, Quota):
                why = f"ElasticQuota {pod.namespace} is more than Max"
            message = f"Pod {pod.key} is rejected in PreFilter because {why}. For {limit.figures()}"
            return Status(Code.UNSCHEDULABLE, (message,), condition_reason=OVER_QUOTA)
        return None

    def exceeded_limits(self, workload: Workload) -> Iterator[Excess]:
        # A subclass exempts a pod by not calling our `pre_filter` for it.
        may_be_exempt = type(self).pre_filter is not CapacityScheduling.pre_filter
        if may_be_exempt and workload not in self._seen:
            return
        for limit in self._passed_limits(workload):
            key = self._quotas.by_namespace[workload.pod.namespace].key
            what = f"is at its max of {limit.figures()}"
            if isinstance(limit.scope, Pool):
                what = f"can borrow no more {limit.figures()}, over all quotas"
            yield Excess(
                f"ElasticQuota {key} {what}",
                limit.resource,
                limit.asked + limit.used - limit.allowed,
                self._quotas.pods_in(limit.scope),
                OVER_QUOTA,
            )

    def _passed_limits(self, workload: Workload) -> Iterator[_Limit]:
        quotas = self._quotas
        quota = quotas.by_namespace.get(workload.pod.namespace)
        if quota is None:
            return
        needs = [name for name, amount in workload.requests.items() if amount > 0]
        own = self._promised_at_home(workload)
        limits: list[tuple[Quota | Pool, str, int, int]] = [
            (quota, name, quota.max[name], own[name]) for name in needs if name in quota.max
        ]
        others = self._promised_elsewhere(workload)
        for name in (name for name in needs if name in quotas.pools):
            borrows_it = name in quota.max and not self._is_within_min(workload)
            if name in quota.min or borrows_it:
                pool = quotas.pools[name]
                limits.append((pool, name, pool.total_min, own[name] + others[name]))
        for scope, name, allowed, promised in limits:
            used = quotas.used(scope, name)
            if promised:  # nominees take the place of the pods that are leaving
                used = max(used, quotas.staying(scope, name) + promised)
            used -= workload.placed[name]
            if workload.requests[name] + used > allowed:
                yield _Limit(scope, name, workload.requests[name], used, allowed)

    # Victims.

    def evictable_pods(self, workload: Workload, pods: Pods) -> Mask:
        """Within its `min` it takes from other quotas. Otherwise priority counts, at home."""
        quotas, lower = self._quotas, super().evictable_pods(workload, pods)
        quota = quotas.by_namespace.get(workload.pod.namespace)
        if quota is None:
            return lower & ~pods.isin(quotas.pods_in_any())
        at_home = pods.isin(quotas.pods_in(quota))
        if self._is_within_min(workload):
            return pods.isin(quotas.pods_in_any()) & ~at_home
        return lower & at_home

    def protected_pods(self, workload: Workload, pods: Pods) -> Guarantees | None:
        """Another namespace loses only what it has above its `min`, except to the system."""
        if is_system_critical(workload):
            return None
        by_namespace, home = self._quotas.by_namespace, workload.pod.namespace
        namespaces = [pod.namespace for pod in pods]
        present = [
            each for each in dict.fromkeys(namespaces) if each in by_namespace and each != home
        ]
        number_of = {namespace: number for number, namespace in enumerate(present)}
        owners = np.array([number_of.get(each, -1) for each in namespaces], np.int64)
        quotas = [by_namespace[each] for each in present]

        def by_pod(values: list[bool] | list[int]) -> np.ndarray:
            return np.array([*values, 0])[owners]  # the extra entry is for owner -1

        is_guaranteed = np.zeros(len(pods), bool)
        for name in {name for quota in quotas for name in quota.min}:
            is_guaranteed |= by_pod([name in q.min for q in quotas]) * pods.requests(name) > 0
        owed = by_namespace[home].min if self._is_within_min(workload) else {}
        surplus = {}
        for name in (name for name, amount in workload.requests.items() if amount > 0):
            above = [
                self._quotas.staying(q, name) - q.min[name] if name in q.min else 0 for q in quotas
            ]
            surplus[name] = np.where(is_guaranteed, by_pod(above), np.inf if name in owed else 0)
        is_fair_game = ~is_guaranteed & (pods.priority < workload.pod.priority)
        return Guarantees(np.where(is_fair_game, -1, owners), surplus)

    def room_kept_from(self, workload: Workload, held: HeldRoom) -> Mask:
        """Between namespaces, a claim within a `min` comes before priority."""
        by_namespace, pods = self._quotas.by_namespace, list(held.pods)
        foreign = np.array([pod.namespace != workload.pod.namespace for pod in pods], bool)
        if not (by_namespace and foreign.any()) or is_system_critical(workload):
            return held.kept
        has_quota = np.array([pod.namespace in by_namespace for pod in pods], bool)
        if not self._is_within_min(workload):
            # Priority gives no right to evict across namespaces, nor to what such evictions free.
            return np.where(foreign & held.nominated & has_quota, True, held.kept)
        nominees, everyone = self._owed(held.pods.subset(held.nominated)), self._owed(pods)
        is_owed = held.nominated & np.array([pod.namespace in nominees for pod in pods], bool)
        is_owed |= np.array([pod.namespace in everyone for pod in pods], bool)
        return np.where(~foreign | is_owed | (held.nominated & ~has_quota), held.kept, False)

    # Who is within a guarantee.

    def _is_within_min(self, workload: Workload) -> bool:
        """A workload that needs nothing that its `min` names has no guarantee to be within."""
        quota = self._quotas.by_namespace.get(workload.pod.namespace)
        if quota is None or not (names := quota.guaranteed(workload.requests)):
            return False
        promised = self._promised_at_home(workload)
        promised.update(workload.requests)
        promised.subtract(workload.placed)
        return all(self._quotas.used(quota, n) + promised[n] <= quota.min[n] for n in names)

    def _promised_at_home(self, workload: Workload) -> Counter[str]:
        """To the waiting pods of its namespace that come before it, and to moved ones.

        One that has preempted comes before those for which room is only held.
        """
        pod, promised = workload.pod, Counter[str]()
        for other in self.handle.nominated_pods(held=not pod.status.nominated_node_name):
            is_ahead = other.namespace == pod.namespace and other.priority >= pod.priority
            if is_ahead and other.uid != pod.uid:
                promised.update(other.requests)
        for moved in self.handle.pods_in_transit(but_for=pod):
            if moved.namespace == pod.namespace:
                promised.update(moved.requests)
        return promised

    def _promised_elsewhere(self, workload: Workload) -> Counter[str]:
        """To other namespaces' waiting pods that are within their `min`.

        A borrower must also leave what any of their pods has preempted for.
        """
        home, promised = workload.pod.namespace, dict[str, Counter[str]]()
        nominees = [
            pod
            for pod in self.handle.nominated_pods(held=False)
            if pod.namespace != home and pod.namespace in self._quotas.by_namespace
        ]
        for pod in nominees if nominees and not self._is_within_min(workload) else ():
            promised.setdefault(pod.namespace, Counter()).update(pod.requests)
        promised |= self._owed(pod for pod in self.handle.nominated_pods() if pod.namespace != home)
        return sum(promised.values(), Counter[str]())

    def _owed(self, waiting: Iterable[Pod]) -> dict[str, Counter[str]]:
        """What these pods ask for, in each namespace whose `min` has room for them all."""
        quotas, asked = self._quotas, dict[str, Counter[str]]()
        for pod in waiting:
            quota = quotas.by_namespace.get(pod.namespace)
            if quota and quota.guaranteed(pod.requests):
                asked.setdefault(pod.namespace, Counter()).update(pod.requests)
        return {
            namespace: amounts
            for namespace, amounts in asked.items()
            if (quota := quotas.by_namespace[namespace])
            and all(
                quotas.staying(quota, name) + amounts[name] <= quota.min[name]
                for name in quota.guaranteed(amounts)
            )
        }
