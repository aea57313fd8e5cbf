"""Which pods may be moved. Gangs and budgets are the engine's rules, and the rest is policy."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from pyscheduler.cache import Cache
from pyscheduler.engine.plan.evictor import Evictor
from pyscheduler.engine.profile.policies import Policies
from pyscheduler.engine.state.budgets import Budgets
from pyscheduler.engine.state.gangs import Gangs, is_trivial
from pyscheduler.engine.state.moves import Moves
from pyscheduler.framework import Disruption, Pod, Workload


@dataclass
class Movable:
    workload: Workload | None
    """The job that room is made for, if there is one."""
    schedulers: Collection[str] | None
    """Those whose pods may be moved. None is all."""
    policies: Policies
    budgets: Budgets
    cache: Cache
    gangs: Gangs
    evictor: Evictor
    moves: Moves

    def objection(self, pod: Pod, others: Sequence[Pod]) -> str:
        """Why it may not be moved on top of those others. Raises `PluginError`."""
        if pod.uid in self.cache.assumed:
            return "it is still being bound"
        if self.schedulers is not None and pod.spec.scheduler_name not in self.schedulers:
            return "another scheduler would place its replacement"
        if self.workload and pod.priority > self.workload.pod.priority:
            return "it has a higher priority than the job"
        leaving, moving = [*self.evictor.under_way.values(), *others], self.moves.pods
        all_others = list({p.uid: p for p in (*moving, *leaving)}.values()) if moving else leaving
        for hook in self.policies.objections_to_moves:
            if objection := hook.ask(self.workload, pod, all_others):
                return objection
        if self.moves.has_failed_lately(pod) or self.moves.destination_of(pod.uid):
            return "a move of it, or of another pod of its controller, has failed lately"
        if self._is_needed(pod, leaving):
            return "its gang needs it"
        alone = self.cache.pods([pod.uid])
        if self.budgets.violations(alone, np.zeros(1, np.int64), leaving).any():
            return "a disruption budget does not allow it"
        return self.evictor.refused.get(pod.uid) or self._protection(pod)

    def _is_needed(self, pod: Pod, leaving: Sequence[Pod]) -> bool:
        members, gang = self.gangs.by_member.get(pod.uid), self.gangs.read(pod)
        if not (members and gang) or pod.uid in members.former:
            return False
        if gang.problem or (gang.disruption is Disruption.ALL and len(members.placed) > 1):
            return True
        unbound = self.cache.pods(self.cache.assumed & members.placed.keys())
        without = pod, *leaving, *unbound
        return not is_trivial(gang) and members.quorum(gang, without).missing > 0

    def _protection(self, pod: Pod) -> str:
        """A guarantee is no bar, since a move takes nothing from a team."""
        workload, alone = self.workload or Workload.of(pod), self.cache.pods([pod.uid])
        for guard in self.policies.guards:
            if isinstance(protected := guard.ask(workload, alone), np.ndarray) and protected.any():
                return f"{guard.plugin} protects it"
        return ""
