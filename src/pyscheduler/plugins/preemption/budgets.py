"""Which evictions would break a PodDisruptionBudget."""

from collections import Counter
from collections.abc import Hashable, Iterable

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

_MAX_LABEL_SETS = 20_000


class Budgets:
    """With `strict`, budgets cover the pods that the Eviction API says they do.

    Without it they are read as kube-scheduler reads them, which exempts pods that have no labels
    and budgets whose selector is empty.
    """

    def __init__(self, handle: Handle, *, strict: bool) -> None:
        self._strict = strict
        self._selectors = SelectorIndex[str]()
        self._by_labels: dict[Hashable, list[str]] = {}
        """The budgets that select such pods. One search looks at thousands, mostly replicas."""
        self._budgets = handle.watch(BUDGETS, self._changed)

    def violations(self, pods: Pods, node_of: Ints, already_leaving: Iterable[Pod] = ()) -> Mask:
        """Each node's pods spend the budgets in turn. These are the pods that overdraw one."""
        violating = np.zeros(len(pods), bool)
        if not self._selectors:
            return violating
        spent_before = Counter(key for pod in already_leaving for key in self._covering(pod))
        spent: dict[tuple[int, str], int] = {}
        for index, (pod, node) in enumerate(zip(pods, node_of.tolist(), strict=True)):
            covering = self._covering(pod)
            for key in covering:
                spent[node, key] = total = spent.get((node, key), spent_before.get(key, 0)) + 1
                if total > self._budgets[key].status.disruptions_allowed:
                    violating[index] = True
            if self._strict and len(covering) > 1:  # the Eviction API refuses such a pod
                violating[index] = True
        return violating

    def _covering(self, pod: Pod) -> list[str]:
        if pod.terminating if self._strict else not pod.labels:
            return []
        labels = pod.namespace, *pod.labels.items()
        keys = self._by_labels.get(labels)
        if keys is None:
            if len(self._by_labels) >= _MAX_LABEL_SETS:
                self._by_labels.clear()
            keys = self._by_labels[labels] = list(self._selectors.selecting(pod))
        return keys and [
            key for key in keys if pod.name not in (self._budgets[key].status.disrupted_pods or ())
        ]

    def _changed(self, old: Budget | None, new: Budget | None) -> None:
        if old and new and old.spec == new.spec:
            return
        self._by_labels.clear()
        if old and old.key in self._selectors:
            self._selectors.remove(old.key)
        if new:
            selector = Selector.of(new.spec.selector)
            if selector.requirements or self._strict:
                self._selectors.add(new.key, selector.in_namespaces([new.namespace]))
