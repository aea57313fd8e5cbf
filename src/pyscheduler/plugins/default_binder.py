from pyscheduler.framework import BINDING_ANNOTATIONS, CycleState, Plugin, Pod


class DefaultBinder(Plugin):
    """Posts the Binding."""

    async def bind(self, state: CycleState, pod: Pod, node_name: str) -> None:
        if annotations := state.get(BINDING_ANNOTATIONS):
            await self.handle.api.bind(pod, node_name, annotations)
        else:  # a plugin may have wrapped `bind` as it was released, with two arguments
            await self.handle.api.bind(pod, node_name)
