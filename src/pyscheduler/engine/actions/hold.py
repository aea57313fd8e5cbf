"""Hold: keep room for a gang that younger pods keep overtaking. No one is evicted for this."""

import math
from collections.abc import Collection, Iterable

import numpy as np

from pyscheduler.engine.actions.counts import Counts
from pyscheduler.engine.actions.fill import PodsToPlace, fill
from pyscheduler.engine.actions.rehearsal import first_excess
from pyscheduler.engine.plan.attempt import Attempt
from pyscheduler.engine.plan.plan import Plan, Refusal
from pyscheduler.engine.profile.filtering import run_filters
from pyscheduler.framework import Nodes, Placement, Pod, Pods, Verdicts


class Hold:
    """It plans as if no younger pod of at most the gang's priority had overtaken it."""

    def __init__(self, plan: Plan, wanted: PodsToPlace, siblings: Collection[Pod]) -> None:
        self._plan = plan
        self._wanted = wanted
        self._siblings = siblings
        births = filter(None, (pod.metadata.creation_timestamp for pod in wanted.pods))
        self._since = max((birth.timestamp() for birth in births), default=math.inf)

    def counts(self, as_things_are: Counts) -> Counts:
        return as_things_are.without(self._latecomers(self._plan.profile.cache.nodes))

    async def nodes(self, placements: Iterable[Placement]) -> dict[Pod, str]:
        """Where room is to be kept for each member. Empty if it could not start even so."""
        plan, start = self._plan, self._plan.checkpoint()
        for placement in placements:
            if await fill(plan, self._wanted, placement, self._make_room) is None:
                is_allowed = first_excess(plan.profile, self._wanted.workload) is None
                nodes = {each.pod: each.node_name for each in plan.placed if is_allowed}
                await plan.roll_back(start)
                return nodes
        return {}

    def _latecomers(self, nodes: Nodes) -> Pods:
        pods = nodes.pods(below_priority=self._wanted.pods[0].priority + 1)
        return pods.subset((pods.creation_time > self._since) & ~pods.isin(self._siblings))

    async def _make_room(self, pod: Pod, refusal: Refusal) -> Attempt | None:
        plan = self._plan
        nodes = refusal.verdicts.nodes.subset(refusal.verdicts.resolvable)
        late = self._latecomers(nodes)
        node_of, emptied = nodes.positions(late), Verdicts(nodes.without_pods(late))
        await run_filters(plan.profile, refusal.state, pod, emptied)
        counts = np.bincount(node_of, minlength=len(nodes))
        (hopeful,) = (emptied.passed & (counts > 0)).nonzero()
        if not len(hopeful):
            return None
        # A node that is being kept already stays kept, or the gang would never get one free.
        is_kept = nodes.named(self._wanted.promised.values())[hopeful]
        best = hopeful[np.lexsort((counts[hopeful], ~is_kept))[:1]]
        before = plan.checkpoint()
        for other in list(late.subset(node_of == best)):
            plan.remove(other)
        result = await plan.place(pod, nodes.subset(best), self._wanted.workload)
        if isinstance(result, Attempt):
            return result
        await plan.roll_back(before)
        return None
