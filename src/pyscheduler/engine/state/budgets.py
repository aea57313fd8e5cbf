"""Which evictions would break a PodDisruptionBudget."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from pyscheduler.framework import (
    PODS,
    Action,
    ApiObject,
    ClusterEvent,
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
    Sieve,
    brief_cache,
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

_Covering = frozenset[str]
"""The keys of the budgets that cover a pod."""


class Budgets:
    """With `strict`, budgets cover the pods that the Eviction API says they do.

    Without it they are read as kube-scheduler reads them, which exempts pods that have no labels
    and budgets whose selector is empty.
    """

    def __init__(self, handle: Handle, *, strict: bool) -> None:
        self._strict = strict
        self._selectors: dict[str, SelectorIndex[str]] = {}
        """By namespace."""
        self._disrupted: dict[str, set[str]] = {}
        """By a pod's key, the budgets that have already paid for its eviction."""
        self._version = 0
        # One search looks at thousands of pods, mostly replicas.
        self._selecting = brief_cache(_MAX_LABEL_SETS)(self._find_selecting)
        self._blocking: set[str] = set()
        """With `strict`, the budgets that have ever protected a victim."""
        self._budgets = handle.watch(BUDGETS, self._changed)

    def violations(self, pods: Pods, node_of: Ints, already_leaving: Iterable[Pod] = ()) -> Mask:
        """Each node's pods spend the budgets in turn. These are the pods that overdraw one."""
        violating = np.zeros(len(pods), bool)
        if not self._selectors:
            return violating
        coverings = list(map(self._covering, pods))
        allowed, bundles_of = self._bundles(set(coverings), already_leaving)
        spent: dict[tuple[int, int], int] = {}
        for index, (covering, node) in enumerate(zip(coverings, node_of.tolist(), strict=True)):
            for bundle in bundles_of[covering]:
                spent[node, bundle] = total = spent.get((node, bundle), 0) + 1
                if total > allowed[bundle]:
                    violating[index] = True
            if self._strict and len(covering) > 1:  # the Eviction API refuses such a pod
                violating[index] = True
        if self._strict:
            self._blocking.update(*{coverings[index] for index in violating.nonzero()[0].tolist()})
        return violating

    def events(self) -> list[ClusterEvent]:
        """What could let a pod preempt, if budgets have stood in its way."""
        alike = Sieve(lambda pod: None, self._stopped_blocking)
        events = [ClusterEvent(BUDGETS, Action.UPDATE | Action.DELETE, _differs, sieve=alike)]
        if self._strict:
            alike = Sieve(lambda pod: None)
            events.append(ClusterEvent(PODS, Action.DELETE, self._was_protected, sieve=alike))
        return events

    def _stopped_blocking(self, _pod: Pod, old: Budget, new: Budget | None) -> bool:
        if new is None or old.spec != new.spec:
            return self._strict
        return old.status != new.status and old.key in self._blocking

    def _was_protected(self, _pod: Pod, deleted: Pod, _new: None) -> bool:
        """It may have been in the way by any rule, and not only by what it requested."""
        index = self._selectors.get(deleted.namespace)
        return index is not None and not self._blocking.isdisjoint(index.matching(deleted.labels))

    def _bundles(
        self, coverings: set[_Covering], already_leaving: Iterable[Pod]
    ) -> tuple[list[int], dict[_Covering, list[int]]]:
        """Budgets that cover the same pods are spent alike, so they count as the tightest one.

        Returns what each such bundle allows, and the bundles in each covering.
        """
        covered: dict[str, list[_Covering]] = {}
        for covering in coverings:
            for key in covering:
                covered.setdefault(key, []).append(covering)
        spent_before = Counter(key for pod in already_leaving for key in self._covering(pod))
        tightest: dict[tuple[_Covering, ...], int] = {}
        for key, its_coverings in covered.items():
            left = self._budgets[key].status.disruptions_allowed - spent_before.get(key, 0)
            bundle = tuple(its_coverings)
            if bundle not in tightest or left < tightest[bundle]:
                tightest[bundle] = left
        bundles_of: dict[_Covering, list[int]] = {covering: [] for covering in coverings}
        for number, bundle in enumerate(tightest):
            for covering in bundle:
                bundles_of[covering].append(number)
        return list(tightest.values()), bundles_of

    def _covering(self, pod: Pod) -> _Covering:
        is_already_leaving = self._strict and pod.terminating
        is_overlooked_upstream = not self._strict and not pod.labels
        if is_already_leaving or is_overlooked_upstream:
            return frozenset()
        keys = self._selecting(self._version, pod.namespace, *pod.labels.items())
        paid = self._disrupted and self._disrupted.get(pod.key)
        return keys - paid if paid else keys

    def _find_selecting(self, _version: int, namespace: str, *labels: tuple[str, str]) -> _Covering:
        index = self._selectors.get(namespace)
        return _interned(frozenset(index.matching(dict(labels)) if index else ()))

    def _changed(self, old: Budget | None, new: Budget | None) -> None:
        if old:
            for pod_key in _disrupted_pods(old):
                self._disrupted[pod_key].remove(old.key)
                if not self._disrupted[pod_key]:
                    del self._disrupted[pod_key]
        if new:
            for pod_key in _disrupted_pods(new):
                self._disrupted.setdefault(pod_key, set()).add(new.key)
        elif old:
            self._blocking.discard(old.key)
        if old and new and old.spec == new.spec:
            return
        self._version += 1
        if old and old.key in self._selectors.get(old.namespace, ()):
            self._selectors[old.namespace].remove(old.key)
            if not self._selectors[old.namespace]:
                del self._selectors[old.namespace]
        if new:
            selector = Selector.of(new.spec.selector)
            if selector.requirements or self._strict:
                self._selectors.setdefault(new.namespace, SelectorIndex()).add(new.key, selector)


@brief_cache(_MAX_LABEL_SETS)
def _interned(covering: _Covering) -> _Covering:
    """Equal ones become one, which compares at once however many budgets it has."""
    return covering


def _disrupted_pods(budget: Budget) -> list[str]:
    return [f"{budget.namespace}/{name}" for name in budget.status.disrupted_pods or ()]


def _differs(_pod: Pod, old: Budget, new: Budget | None) -> bool:
    return new is None or (old.spec, old.status) != (new.spec, new.status)
