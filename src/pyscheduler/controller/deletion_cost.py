"""Sets pods' deletion costs, so that a scale-down empties the least-used nodes first."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing

from pyscheduler.controller.pods import ALL_PODS, DELETION_COST, PodFacts, PodIndex
from pyscheduler.framework.backend import ApiError
from pyscheduler.kube import ClusterApi, Informers
from pyscheduler.model import NODES, Node
from pyscheduler.telemetry.logs import get_logger, verbose

log = get_logger()

# Few, since each change of level is a write to every pod of a node.
_LEVELS = 5
_COSTS = {str(level + 1): level for level in range(_LEVELS)}
# A node must be this far beyond a level's edge before its pods leave the level.
_MARGIN = 0.03
# No write starts later than this after the moment at which the caches are known to be current.
_FRESH_FOR = 30.0
_CONCURRENT_NAMESPACES = 16


def node_usage(requested: Mapping[str, int], allocatable: Mapping[str, int]) -> float:
    """The share that is requested of the node's scarcest resource."""
    shares = (
        amount / allocatable[name] for name, amount in requested.items() if allocatable.get(name)
    )
    return min(max(shares, default=0.0), 1.0)


def cost_at(usage: float, current: str | None) -> str:
    level = _COSTS.get(current or "")
    if level is None or not level / _LEVELS - _MARGIN <= usage <= (level + 1) / _LEVELS + _MARGIN:
        level = min(int(usage * _LEVELS), _LEVELS - 1)
    return str(level + 1)


class DeletionCosts:
    """Also the sink for nodes."""

    def __init__(self, api: ClusterApi, informers: Informers, pods: PodIndex) -> None:
        self._api = api
        self._informers = informers
        self._pods = pods
        self._allocatable: dict[str, dict[str, int]] = {}

    def changed(self, old: Node | None, new: Node | None) -> None:
        if new:
            self._allocatable[new.name] = new.allocatable
        elif old:
            del self._allocatable[old.name]

    def synced(self) -> None:
        pass

    async def run(self, interval: float) -> None:
        with closing(self._informers.watch(NODES, self)):
            while True:
                await asyncio.sleep(interval)
                if self._outdated():
                    await self._update()

    def _outdated(self) -> list[str]:
        return [uid for uid, pod in self._pods.wanting_cost.items() if self._new_cost(pod)]

    def _new_cost(self, pod: PodFacts) -> str | None:
        allocatable = self._allocatable.get(pod.node_name)
        # No other controller reads the cost.
        if pod.controller_kind != "ReplicaSet" or pod.terminating or not pod.holds_room:
            return None
        if not allocatable:
            return None
        cost = cost_at(node_usage(self._pods.by_node.get(pod.node_name, {}), allocatable), pod.cost)
        return None if cost == pod.cost else cost

    async def _update(self) -> None:
        # A watch that has stalled looks like a quiet one, so ask for proof.
        stale_at = time.monotonic() + _FRESH_FOR
        await self._informers.catch_up([ALL_PODS, NODES])
        by_namespace = defaultdict(list)
        for uid in self._outdated():
            by_namespace[self._pods.wanting_cost[uid].metadata.namespace].append(uid)
        failures = []
        turns = asyncio.Semaphore(_CONCURRENT_NAMESPACES)

        async def work_through(uids: list[str]) -> None:
            """One write at a time, so a namespace whose writes hang holds up no other."""
            for uid in uids:
                async with turns:
                    pod = self._pods.wanting_cost.get(uid)
                    if time.monotonic() < stale_at and pod and (cost := self._new_cost(pod)):
                        try:
                            await self._set_cost(pod, cost)
                        except ApiError as error:
                            if error.code != 404:
                                failures.append(str(error))

        await asyncio.gather(*map(work_through, by_namespace.values()))
        if failures:
            log.warning("Cannot set deletion costs", pods=len(failures), err=failures[0])

    async def _set_cost(self, pod: PodFacts, cost: str) -> None:
        metadata = pod.metadata
        patch = {"metadata": {"uid": metadata.uid, "annotations": {DELETION_COST: cost}}}
        # By way of the status, so that the controller needs no right to change a pod's spec.
        await self._api.patch(
            ALL_PODS, metadata.namespace, metadata.name, patch, subresource="status"
        )
        if verbose(2):
            log.info("Set a deletion cost", pod=f"{metadata.namespace}/{metadata.name}", cost=cost)
