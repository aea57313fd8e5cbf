"""A trial on the real cache, whose journal takes every change back."""

from typing import TYPE_CHECKING

from pyscheduler.engine.profile.algorithm import choose_node, find_feasible
from pyscheduler.engine.profile.hooks import PluginError, plugin_error
from pyscheduler.framework import CycleState, Pod, Status, Verdicts

if TYPE_CHECKING:
    from pyscheduler.engine.profile.profile import Profile


class WhatIf:
    """See `pyscheduler.framework.WhatIf`."""

    def __init__(self, profile: "Profile") -> None:
        self._default_profile = profile
        self._cache = profile.runtime.cache

    def remove(self, pod: Pod) -> None:
        self._require_trial()
        self._cache.remove(pod.uid)

    async def filter(self, pod: Pod, state: CycleState | None = None) -> Verdicts:
        state = CycleState() if state is None else state
        return await find_feasible(self._profile_of(pod), state, pod, stop_early=False)

    async def place(self, pod: Pod, node_name: str | None = None) -> str | Status:
        profile, state = self._profile_of(pod), CycleState()
        try:
            if node_name is None:
                choice = await choose_node(profile, state, pod)
                if not choice.node_name:
                    return Status.unschedulable(choice.verdicts.message())
                node_name = choice.node_name
            elif refusal := await self._refusal_of(node_name, profile, state, pod):
                return refusal
        except PluginError as error:
            return Status.error(str(error))
        return await self._reserve(profile, state, pod, node_name)

    def _require_trial(self) -> None:
        if not self._cache.journal.recording:
            raise RuntimeError("this what-if has ended, so the change could not be taken back")

    def _profile_of(self, pod: Pod) -> "Profile":
        default = self._default_profile
        if pod.spec.scheduler_name == default.name:
            return default
        return default.runtime.profiles.get(pod.spec.scheduler_name, default)

    async def _refusal_of(
        self, node_name: str, profile: "Profile", state: CycleState, pod: Pod
    ) -> Status | None:
        node = self._cache.node_table.get(node_name)
        if node is None:
            return Status.unresolvable(f'node "{node_name}" not found')
        verdicts = await find_feasible(profile, state, pod, stop_early=False)
        return None if verdicts.passed[node.row] else verdicts.status_at(node.row)

    async def _reserve(
        self, profile: "Profile", state: CycleState, pod: Pod, node_name: str
    ) -> str | Status:
        self._require_trial()
        with self._cache.journal.trial() as trial:
            self._cache.assume(pod, node_name)
            for hook in profile.reserve:
                if not profile.handles[hook.plugin].keeps_ledger:
                    continue
                if status := await hook.run(state, pod, node_name):
                    if status.is_rejection:
                        return status
                    return Status.error(str(plugin_error("Reserve", hook.plugin, status)))
            trial.keep()
        return node_name
