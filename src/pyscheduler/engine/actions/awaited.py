"""Places a workload as if some running pods had ended. Holds and promises are built on this."""

from collections.abc import Iterable, Sequence

import numpy as np

from pyscheduler.engine.actions.fill import PodsToPlace, fill
from pyscheduler.engine.actions.limits import over_a_limit
from pyscheduler.engine.plan.attempt import Attempt
from pyscheduler.engine.plan.plan import Plan, Refusal
from pyscheduler.engine.profile.filtering import run_filters
from pyscheduler.framework import Nodes, Placement, Pod, Pods, Verdicts


class Awaited:
    def __init__(self, plan: Plan, wanted: PodsToPlace, pods: Sequence[Pod]) -> None:
        self._plan = plan
        self._wanted = wanted
        self._pods = pods

    def on(self, nodes: Nodes) -> Pods:
        pods = nodes.pods()
        return pods.subset(pods.isin(self._pods))

    async def place(self, placements: Iterable[Placement | None]) -> bool:
        """In the first of them where that works. Those that it waits for are the plan's victims."""
        plan, wanted = self._plan, self._wanted
        plan.assume_ended(wanted.pods, self.on(plan.profile.cache.nodes))
        for placement in placements:
            if await fill(plan, wanted, placement, self._make_room) is None:
                return over_a_limit(plan.profile, wanted.workload) is None
        return False

    async def _make_room(self, pod: Pod, refusal: Refusal) -> Attempt | None:
        nodes = refusal.verdicts.nodes.subset(refusal.verdicts.resolvable)
        late = self.on(nodes)
        node_of, emptied = nodes.positions(late), Verdicts(nodes.without_pods(late))
        await run_filters(self._plan.profile, refusal.state, pod, emptied)
        counts = np.bincount(node_of, minlength=len(nodes))
        (hopeful,) = (emptied.passed & (counts > 0)).nonzero()
        if not len(hopeful):
            return None
        # A node that is being kept already stays kept, or the gang would never get one free.
        is_kept = nodes.named(self._wanted.promised.values())[hopeful]
        best = hopeful[np.lexsort((counts[hopeful], ~is_kept))[0]]
        there = list(late.subset(node_of == best))
        return await self._plan.place_instead_of(
            there, pod, nodes[best].name, self._wanted.workload
        )
