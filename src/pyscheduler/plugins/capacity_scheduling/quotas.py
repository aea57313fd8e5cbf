"""ElasticQuotas, and how much of each is in use."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import msgspec

from pyscheduler.framework import (
    ApiObject,
    Fields,
    Handle,
    PodSet,
    Quantity,
    Resource,
    Selector,
    amount_of,
)


class _Spec(Fields):
    min: dict[str, Quantity] | None = None
    max: dict[str, Quantity] | None = None


class ElasticQuota(ApiObject):
    spec: _Spec = msgspec.field(default_factory=_Spec)


ELASTIC_QUOTAS = [
    Resource(f"{group}/v1alpha1", "ElasticQuota", "elasticquotas", ElasticQuota.from_json)
    for group in ("scheduling.x-k8s.io", "scheduling.sigs.k8s.io")
]


class Quota(NamedTuple):
    key: str
    min: dict[str, int]
    max: dict[str, int]
    selector: Selector

    def guaranteed(self, requests: Mapping[str, int]) -> list[str]:
        """Those of the requested resources that its `min` names."""
        return [name for name, amount in requests.items() if amount > 0 and name in self.min]


class Pool(NamedTuple):
    """The quotas that name one resource, and so lend it to each other."""

    total_min: int
    selector: Selector


class Quotas:
    """Usage is read from the cache, so it includes assumed pods and follows plans."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._stores = [handle.watch(resource, self._changed) for resource in ELASTIC_QUOTAS]

    @cached_property
    def by_namespace(self) -> dict[str, Quota]:
        """If a namespace has several, the first by name counts."""
        everything = [quota for store in self._stores for quota in store.values()]
        return {
            each.namespace: Quota(
                each.key, _amounts(each.spec.min), _amounts(each.spec.max), _in([each.namespace])
            )
            for each in sorted(everything, key=lambda quota: quota.name, reverse=True)
        }

    @cached_property
    def pools(self) -> dict[str, Pool]:
        """By each resource that some `min` names."""
        total, naming = Counter[str](), dict[str, list[str]]()
        for namespace, quota in self.by_namespace.items():
            total.update(quota.min)
            for name in quota.min.keys() | quota.max.keys():
                naming.setdefault(name, []).append(namespace)
        return {name: Pool(amount, _in(naming[name])) for name, amount in total.items()}

    @cached_property
    def _in_any_quota(self) -> Selector:
        return _in(self.by_namespace)

    def pods_in(self, scope: Quota | Pool) -> PodSet:
        return self._handle.pods_matching(scope.selector)

    def pods_in_any(self) -> PodSet:
        return self._handle.pods_matching(self._in_any_quota)

    def used(self, scope: Quota | Pool, resource: str) -> int:
        """As for a ResourceQuota, a pod that has outstayed its grace period does not count."""
        pods = self.pods_in(scope)
        return pods.requested(resource) - pods.overdue(resource)

    def staying(self, scope: Quota | Pool, resource: str) -> int:
        pods = self.pods_in(scope)
        return pods.requested(resource) - pods.leaving(resource)

    def _changed(self, old: ElasticQuota | None, new: ElasticQuota | None) -> None:
        if respecified(old, new):
            for name in ("by_namespace", "pools", "_in_any_quota"):
                vars(self).pop(name, None)


def _in(namespaces: Iterable[str]) -> Selector:
    return Selector.EVERYTHING.in_namespaces(namespaces)


def respecified(old: ElasticQuota | None, new: ElasticQuota | None) -> bool:
    return old is None or new is None or old.spec != new.spec


def _amounts(quantities: dict[str, Quantity] | None) -> dict[str, int]:
    return {name: amount_of(name, each) for name, each in (quantities or {}).items()}
