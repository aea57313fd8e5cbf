"""Which evictions would break a PodDisruptionBudget."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from pyscheduler.framework import (
    ApiObject,
    Fields,
    Handle,
    Ints,
    LabelSelector,
    Mask,
    Pod,
    Pods,
    Resource,
    Selector,
    SelectorIndex,
)


class _Spec(Fields):
    selector: LabelSelector | None = None


class _Status(Fields):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, str] | None = None


class Budget(ApiObject):
    spec: _Spec = _Spec()
    status: _Status = _Status()


BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", Budget.from_json)


class Budgets:
    """With `strict`, budgets cover the pods that the Eviction API says they do.

    Without it they are read as kube-scheduler reads them, which exempts pods that have no labels
    and budgets whose selector is empty.
    """

    def __init__(self, handle: Handle, *, strict: bool) -> None:
        self._strict = strict
        self._selectors = SelectorIndex[str]()
        self._budgets = handle.watch(BUDGETS, self._changed)

    def violations(self, pods: Pods, node_of: Ints, already_leaving: Iterable[Pod] = ()) -> Mask:
        """Each node's pods spend the budgets in turn. These are the pods that overdraw one."""
        violating = np.zeros(len(pods), bool)
        if not self._selectors:
            return violating
        spent_before = Counter(each.key for pod in already_leaving for each in self._covering(pod))
        spent = Counter[tuple[int, str]]()
        for index, (pod, node) in enumerate(zip(pods, node_of.tolist(), strict=True)):
            budgets = self._covering(pod)
            for budget in budgets:
                spent[node, budget.key] += 1
                allowed = budget.status.disruptions_allowed - spent_before[budget.key]
                violating[index] |= spent[node, budget.key] > allowed
            if self._strict and len(budgets) > 1:  # the Eviction API refuses such a pod
                violating[index] = True
        return violating

    def _covering(self, pod: Pod) -> list[Budget]:
        exempt = pod.terminating if self._strict else not pod.labels
        budgets = () if exempt else map(self._budgets.__getitem__, self._selectors.selecting(pod))
        return [each for each in budgets if pod.name not in (each.status.disrupted_pods or ())]

    def _changed(self, old: Budget | None, new: Budget | None) -> None:
        if old and old.key in self._selectors:
            self._selectors.remove(old.key)
        if new:
            selector = Selector.of(new.spec.selector)
            if selector.requirements or self._strict:
                self._selectors.add(new.key, selector.in_namespaces([new.namespace]))
