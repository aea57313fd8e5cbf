"""A rehearsal, as plugins are given it."""

from pyscheduler.engine.errors import PluginError
from pyscheduler.engine.plan.plan import Plan, Refusal
from pyscheduler.framework import CycleState, Nodes, Pod, Status, Verdicts


class WhatIf:
    """See `pyscheduler.framework.WhatIf`."""

    def __init__(self, plan: Plan, nodes: Nodes) -> None:
        self._plan = plan
        self._nodes = nodes

    def remove(self, pod: Pod) -> None:
        self._plan.remove(pod)

    async def filter(self, pod: Pod, state: CycleState | None = None) -> Verdicts:
        return await self._plan.filter(pod, CycleState() if state is None else state)

    async def place(self, pod: Pod, node_name: str | None = None) -> str | Status:
        within = None if node_name is None else self._nodes.subset(self._nodes.named([node_name]))
        if within is not None and not len(within):
            return Status.unresolvable(f'node "{node_name}" not found')
        try:
            result = await self._plan.place(pod, within, for_a_hook=True)
        except PluginError as error:
            return Status.error(str(error))
        if not isinstance(result, Refusal):
            return result.node_name
        if result.by_reserve:
            return result.by_reserve[1]
        if within is None:
            return Status.unschedulable(result.verdicts.message())
        return result.verdicts.status_at(0)
