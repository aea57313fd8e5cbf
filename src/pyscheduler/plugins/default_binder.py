from pyscheduler.framework import BINDING_ANNOTATIONS, CycleState, Plugin, Pod


class DefaultBinder(Plugin):
    """Posts the Binding."""

    async def bind(self, state: CycleState, pod: Pod, node_name: str) -> None:
        await self.handle.api.bind(pod, node_name, state.get(BINDING_ANNOTATIONS))
