"""ElasticQuotas, and how much of each is in use."""

from collections import Counter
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
    name: str
    min: dict[str, int]
    max: dict[str, int]


class Quotas:
    """Usage is read from the cache, so it includes assumed pods and follows what-ifs."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._stores = [handle.watch(resource, self._changed) for resource in ELASTIC_QUOTAS]

    @cached_property
    def by_namespace(self) -> dict[str, Quota]:
        """If a namespace has several, the first by name counts."""
        everything = [quota for store in self._stores for quota in store.values()]
        return {
            each.namespace: Quota(each.name, _amounts(each.spec.min), _amounts(each.spec.max))
            for each in sorted(everything, key=lambda quota: quota.name, reverse=True)
        }

    @cached_property
    def total_min(self) -> Counter[str]:
        total = Counter[str]()
        for quota in self.by_namespace.values():
            total.update(quota.min)
        return total

    @cached_property
    def _in_any_quota(self) -> Selector:
        return Selector.EVERYTHING.in_namespaces(self.by_namespace)

    def pods_in(self, namespace: str) -> PodSet:
        return self._handle.pods_matching(Selector.EVERYTHING.in_namespaces([namespace]))

    def staying_in(self, namespace: str) -> PodSet:
        selector = Selector.EVERYTHING.in_namespaces([namespace]).not_terminating()
        return self._handle.pods_matching(selector)

    def pods_in_any(self) -> PodSet:
        return self._handle.pods_matching(self._in_any_quota)

    def _changed(self, old: ElasticQuota | None, new: ElasticQuota | None) -> None:
        if respecified(old, new):
            for name in ("by_namespace", "total_min", "_in_any_quota"):
                vars(self).pop(name, None)


def respecified(old: ElasticQuota | None, new: ElasticQuota | None) -> bool:
    return old is None or new is None or old.spec != new.spec


def _amounts(quantities: dict[str, Quantity] | None) -> dict[str, int]:
    return {name: amount_of(name, each) for name, each in (quantities or {}).items()}
