"""Stands in for the disruption controller: a budget refills as its pods get nodes again."""

import asyncio
import math
from dataclasses import dataclass, field

import msgspec

from pyscheduler.framework import LabelSelector, Selector
from pyscheduler.offline.world.memory_cluster import Manifest, MemoryCluster
from pyscheduler.offline.world.pods import Key, key_of

_KIND = "PodDisruptionBudget"


@dataclass(eq=False)
class _Budget:
    key: Key
    selector: Selector
    spec: Manifest
    pods: set[str] = field(default_factory=set)
    healthy: set[str] = field(default_factory=set)

    @property
    def allowed(self) -> int:
        expected = len(self.pods)
        if "maxUnavailable" in self.spec:
            wanted = max(expected - _count(self.spec["maxUnavailable"], expected), 0)
        else:
            wanted = _count(self.spec.get("minAvailable", 0), expected)
        return max(len(self.healthy) - wanted, 0)


class Budgets:
    """For the budgets that exist now. A pod is healthy from its Binding until its eviction."""

    def __init__(
        self,
        cluster: MemoryCluster,
        loop: asyncio.AbstractEventLoop,
        *,
        only_without_status: bool = False,
    ) -> None:
        self._cluster, self._loop = cluster, loop
        self._by_namespace: dict[str, list[_Budget]] = {}
        self._stale: dict[_Budget, None] = {}
        for each in cluster.objects(_KIND):
            if only_without_status and each.get("status"):
                continue
            key, spec = key_of(each), each.get("spec", {})
            selector = Selector.of(msgspec.convert(spec.get("selector"), LabelSelector | None))
            self._by_namespace.setdefault(key[0], []).append(_Budget(key, selector, spec))
        if self._by_namespace:
            cluster.listeners.append(self._changed)
            for pod in cluster.objects("Pod"):
                self._changed(None, pod)

    def _changed(self, old: Manifest | None, new: Manifest | None) -> None:
        pod = new or old
        if not pod or pod["kind"] != "Pod":
            return
        metadata, uid = pod["metadata"], pod["metadata"]["uid"]
        for budget in self._by_namespace.get(key_of(pod)[0], ()):
            if not budget.selector.matches(metadata.get("labels") or {}):
                continue
            is_healthy = new and pod["spec"].get("nodeName") and "deletionTimestamp" not in metadata
            (budget.pods.add if new else budget.pods.discard)(uid)
            (budget.healthy.add if is_healthy else budget.healthy.discard)(uid)
            if not self._stale:
                # A moment later, by when a victim that has gone has been replaced.
                self._loop.call_later(0.001, self._write)
            self._stale[budget] = None

    def _write(self) -> None:
        stale, self._stale = self._stale, {}
        for budget in stale:
            status = {"disruptionsAllowed": budget.allowed}
            stored = self._cluster.find(_KIND, *budget.key)
            if stored and stored.get("status") != status:
                self._cluster.put(stored | {"status": status})


def _count(stated: int | str, whole: int) -> int:
    """A percentage is rounded up."""
    text = str(stated)
    return math.ceil(int(text[:-1]) * whole / 100) if text.endswith("%") else int(text)
