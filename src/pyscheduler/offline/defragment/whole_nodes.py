"""Frees whole nodes, the cheapest first, by moving their pods into the holes of other nodes.

No choice is left to chance or to the order of the input, and it ends only with a round that frees
nothing. So on the cluster that it leaves, a second run finds nothing to do.
"""

from collections.abc import Collection
from functools import partial

import numpy as np

from pyscheduler.engine import MoveTrial
from pyscheduler.framework import Floats, Ints, Mask, NodeInfo, Nodes, Pod
from pyscheduler.offline.world.pods import is_daemon
from pyscheduler.plugins.dynamic_resources.extended import CLASS_PREFIX
from pyscheduler.plugins.fragmentation.census import Census, are_full, are_open

_DIGITS, _ROUNDING = 4, 0.01  # of a share of a GPU


class GpuUse:
    """A node is free once its GPUs are. Pods that use none stay where they are."""

    def __init__(self, census: Census, resources: Collection[str]) -> None:
        self._census, self._resources = census, resources

    def tenants(self, node: NodeInfo) -> list[Pod]:
        return [pod for pod in node.pods if pod.spec.resource_claims or self._requests_one(pod)]

    def in_use(self, nodes: Nodes) -> Mask:
        return self.used(nodes) > 0

    def used(self, nodes: Nodes) -> Floats:
        total, free = self._census.by_node(nodes)
        return (total - free).round(_DIGITS)

    def free(self, nodes: Nodes) -> Floats:
        return self._census.by_node(nodes).free.round(_DIGITS)

    def _requests_one(self, pod: Pod) -> bool:
        asked = (name for name, amount in pod.requests.items() if amount)
        return any(name in self._resources or name.startswith(CLASS_PREFIX) for name in asked)


class CpuUse:
    """For a cluster with no GPUs. A node is free once it runs nothing but daemons."""

    def tenants(self, node: NodeInfo) -> list[Pod]:
        return [pod for pod in node.pods if not is_daemon(pod)]

    def in_use(self, nodes: Nodes) -> Mask:
        return np.array([bool(self.tenants(node)) for node in nodes], bool)

    def used(self, nodes: Nodes) -> Floats:
        sums = (sum(pod.requests.get("cpu", 0) for pod in self.tenants(node)) for node in nodes)
        return np.fromiter(sums, float, len(nodes))

    def free(self, nodes: Nodes) -> Floats:
        return (nodes.allocatable("cpu") - nodes.requested("cpu")).clip(min=0).astype(float)


class WholeNodes:
    def __init__(self, trial: MoveTrial, use: GpuUse | CpuUse, most_moves: float) -> None:
        self._trial, self._use, self._most_moves = trial, use, most_moves
        self._nodes = nodes = trial.nodes
        self._rank: Ints = np.argsort(np.argsort([node.name for node in nodes]))
        self._takes_part = are_open(nodes) & use.in_use(nodes)
        """A node that is free stays so."""
        self._free = use.free(nodes)

    async def free(self) -> None:
        has_freed_one = True
        while has_freed_one:
            has_freed_one = False
            self._trial.stuck.clear()
            tenants = np.array([len(self._use.tenants(node)) for node in self._nodes])
            order = np.lexsort((self._rank, self._use.used(self._nodes), tenants))
            for row in order[self._takes_part[order]].tolist():
                if await self._empty(row):
                    self._takes_part[row], self._free = False, self._use.free(self._nodes)
                    has_freed_one = True

    async def _empty(self, row: int) -> bool:
        node, others = self._nodes.subset(np.array([row])), self._takes_part.copy()
        others[row] = False
        if self._free[others].sum() + _ROUNDING < self._use.used(node)[0]:
            return False
        pods, is_worth_it = self._use.tenants(node[0]), partial(self._is_worth_it, node)
        return await self._trial.move_all(pods, others, self._tightest, is_worth_it)

    def _is_worth_it(self, node: Nodes, moves: int) -> bool:
        """Devices may stay taken, and the pods that stay may leave no room to use them."""
        return moves <= self._most_moves and not (self._use.in_use(node) | are_full(node))[0]

    def _tightest(self, _pod: Pod, nodes: Nodes) -> Nodes:
        """Among equals the last by name, since the first are freed first."""
        return nodes.subset(np.lexsort((-nodes.take(self._rank), self._use.free(nodes)))[:1])
