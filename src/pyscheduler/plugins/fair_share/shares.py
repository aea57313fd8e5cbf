"""Works out each queue's share from the demand, the pools and past use."""

import math
from collections.abc import Sequence

from pyscheduler.framework import NODES, Handle
from pyscheduler.plugins.fair_share.accounts import Accounts
from pyscheduler.plugins.fair_share.amounts import Amounts, Size, covered, dominant
from pyscheduler.plugins.fair_share.history import History
from pyscheduler.plugins.fair_share.pools import Pool, capacity, pools_of
from pyscheduler.plugins.fair_share.tree import Queue, Tree
from pyscheduler.plugins.fair_share.water_filling import Bundles, Claim, capped, divide

# After working them out, it waits this many times as long before it does so again.
_REST_FACTOR = 20
# More demand than this, in pools, changes no share and would only drown out its siblings'.
_MOST_DEMAND = 2
_FINEST = 2**20


class Shares:
    def __init__(self, handle: Handle, accounts: Accounts, history: History | None) -> None:
        self.pools: list[Pool] = []
        self.version = 0
        self._handle, self._accounts, self._history = handle, accounts, history
        self._pool_of: dict[Queue, Pool] = {}
        self._tree: Tree | None = None
        self._demand_version = -1
        self._rests_until = -math.inf
        handle.watch(NODES, lambda _old, _new: self.expire())

    def expire(self) -> None:
        self._demand_version = -1

    def pool_of(self, queue: Queue) -> Pool:
        return self._pool_of[queue.top]

    def record_use(self) -> None:
        """For the history."""
        if self._history:
            self.refresh()
            borrowed = {
                each.name: dominant(_borrowed(each), self.pool_of(each).capacity)
                for each in self._accounts.tree
            }
            self._history.record(borrowed)
            self.expire()

    def refresh(self, *, at_once: bool = False) -> None:
        """Bring the accounts up to date, and the shares unless that has just been done."""
        accounts, clock = self._accounts, self._handle.clock
        accounts.sync()
        if self._demand_version == accounts.demand_version and self._tree is accounts.tree:
            return
        began = clock.monotonic()
        if at_once or began >= self._rests_until or self._tree is not accounts.tree:
            self._tree, self._demand_version = accounts.tree, accounts.demand_version
            self._work_out(accounts.tree)
            self._rests_until = began + _REST_FACTOR * (clock.monotonic() - began)
            self.version += 1

    def _work_out(self, tree: Tree) -> None:
        nodes, accounts = self._handle.nodes, self._accounts
        sizes = {size for queue in tree for size in queue.demand}
        names = {name for size in sizes for name in size.names}
        largest = {name: int(nodes.allocatable(name).max(initial=0)) for name in names}
        # A pod that is too large for every node must not skew its queue's share.
        oversized = {s for s in sizes if any(0 < largest[n] < a for n, a in s.amounts.items())}
        self.pools = pools_of(tree.tops, nodes)
        self._pool_of = {top: pool for pool in self.pools for top in pool.tops}
        for pool in self.pools:
            where = pool.mask(nodes)
            pool.capacity = capacity(accounts, nodes, where, names)
            available = Amounts(pool.capacity)
            for owner in self.pools[: pool.rank]:
                if (both := where & owner.mask(nodes)).any():
                    theirs = Amounts.sum_of(top.share for top in owner.tops)
                    for name, amount in capacity(accounts, nodes, both, theirs).items():
                        taken = amount and theirs[name] * amount / owner.capacity[name]
                        available[name] = max(available[name] - taken, 0)
            demands: dict[Queue, Bundles] = {}
            for top in pool.tops:
                _add_up_demand(top, pool.capacity, oversized, demands)
            self._divide(pool.tops, available, pool.capacity, demands, 1)

    def _divide(
        self,
        siblings: Sequence[Queue],
        available: Amounts,
        whole: Amounts,
        demands: dict[Queue, Bundles],
        due: float,
    ) -> None:
        """`due` is the part of the pool that their weights alone would give them together."""
        in_play = sum(each.spec.weight for each in siblings if demands[each])
        dues = [due * each.spec.weight / max(in_play, each.spec.weight) for each in siblings]
        claims = [
            Claim(demands[each], each.guaranteed, each.spec.weight * self._discount(each, its_due))
            for each, its_due in zip(siblings, dues, strict=True)
        ]
        shares, bottlenecks = divide(available, whole, claims)
        for queue, share, its_due in zip(siblings, shares, dues, strict=True):
            queue.share = Amounts({name: _tidy(amount) for name, amount in share.items()})
            queue.bottlenecks = bottlenecks
            if queue.children:
                bounds = Amounts(queue.spec.limit | {name: share[name] for name in bottlenecks})
                self._divide(queue.children, bounds, whole, demands, its_due)

    def _discount(self, queue: Queue, due: float) -> float:
        return self._history.discount(queue, due) if self._history else 1


def _add_up_demand(
    queue: Queue, whole: Amounts, oversized: set[Size], demands: dict[Queue, Bundles]
) -> Bundles:
    own: Bundles = {}
    queue.known_demand = Amounts()
    for size, pods in queue.demand.items():
        queue.known_demand.add(size.amounts, pods)
        if size not in oversized:
            own.setdefault(size.names, Amounts()).add(size.amounts, pods)
    demand = {
        names: bundle.scaled(min(1, *(_MOST_DEMAND * whole[n] / a for n, a in bundle.items())))
        for names, bundle in own.items()
    }
    for child in queue.children:
        for names, bundle in _add_up_demand(child, whole, oversized, demands).items():
            demand.setdefault(names, Amounts()).add(bundle)
    demands[queue] = capped(demand, queue.spec.limit)
    return demands[queue]


def _borrowed(queue: Queue) -> Amounts:
    """Without what its guarantee covers, which includes the CPU of guaranteed GPUs."""
    held = queue.held()
    parts = (queue.guaranteed[name] / held[name] for name in covered(queue.guaranteed, held))
    return held.scaled(1 - min(min(parts, default=0), 1))


def _tidy(amount: float) -> float:
    """Without the noise of division, so that a share of 8 is not 7.999."""
    return round(amount) if amount > _FINEST else round(amount * _FINEST) / _FINEST
