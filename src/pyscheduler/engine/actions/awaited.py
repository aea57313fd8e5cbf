"""Places a workload as if some running pods had ended. Holds and promises are built on this."""

from collections.abc import Iterable, Sequence

import numpy as np

from pyscheduler.engine.actions.counts import Counts
from pyscheduler.engine.actions.fill import PodsToPlace, fill
from pyscheduler.engine.actions.limits import over_a_limit
from pyscheduler.engine.plan.attempt import Attempt
from pyscheduler.engine.plan.plan import Plan, Refusal
from pyscheduler.engine.profile.filtering import run_filters
from pyscheduler.framework import Ints, Nodes, Placement, Pod, Pods, Verdicts


class Awaited:
    def __init__(self, plan: Plan, wanted: PodsToPlace, pods: Sequence[Pod]) -> None:
        self._plan = plan
        self._wanted = wanted
        self._pods = pods
        self._frees_devices = False

    @property
    def is_needed(self) -> bool:
        """After `place`: whether the workload has got anything from them."""
        return self._frees_devices or bool(self._plan.victims)

    def on(self, nodes: Nodes) -> Pods:
        pods = nodes.pods()
        return pods.subset(pods.isin(self._pods))

    async def place(
        self, placements: Iterable[Placement | None], counts: Counts | None = None
    ) -> bool:
        """In the first of them where that works. `counts` are those of the cluster as it is."""
        plan, wanted = self._plan, self._wanted
        self._frees_devices = plan.assume_ended(wanted.pods, self.on(plan.profile.cache.nodes))
        start = plan.checkpoint()
        for placement in placements:
            if counts and counts.has_one_kind:
                self._clear_enough(placement, counts)
            if await fill(plan, wanted, placement, self._make_room) is None:
                return over_a_limit(plan.profile, wanted.workload) is None
            await plan.roll_back(start)
        return False

    def _clear_enough(self, placement: Placement | None, counts: Counts) -> None:
        """All at once, by sums, which spares a large gang a search for each member."""
        nodes, members = self._plan.profile.cache.nodes, self._wanted.pods
        late = self.on(placement.nodes if placement else nodes)
        gains = counts.without(late).copies(members) - counts.copies(members)
        node_of = nodes.positions(late)
        rows = self._best_first(nodes, gains.nonzero()[0], node_of)
        before = gains[rows].cumsum() - gains[rows]
        chosen = rows[before < counts.missing(placement)]
        self._plan.evict(list(late.subset(np.isin(node_of, chosen))))

    async def _make_room(self, pod: Pod, refusal: Refusal) -> Attempt | None:
        nodes = refusal.verdicts.nodes.subset(refusal.verdicts.resolvable)
        late = self.on(nodes)
        node_of, emptied = nodes.positions(late), Verdicts(nodes.without_pods(late))
        await run_filters(self._plan.profile, refusal.state, pod, emptied)
        hopeful = np.intersect1d(emptied.passed.nonzero()[0], node_of)
        if not len(hopeful):
            return None
        best = self._best_first(nodes, hopeful, node_of)[0]
        there = list(late.subset(node_of == best))
        return await self._plan.place_instead_of(
            there, pod, nodes[best].name, self._wanted.workload
        )

    def _best_first(self, nodes: Nodes, positions: Ints, node_of: Ints) -> Ints:
        """A node that is being kept already stays kept, or the gang would never get one free."""
        is_kept = nodes.named(self._wanted.promised.values())[positions]
        awaited = np.bincount(node_of, minlength=len(nodes))[positions]
        return positions[np.lexsort((awaited, ~is_kept))]
