from pyscheduler.framework import ClusterEvent, CycleState, Plugin, Pod, Status


class DynamicResources(Plugin):
    """Keeps a pod with resource claims pending, since devices are not allocated."""

    _idle_points = ("preEnqueue", "filter", "postFilter", "reserve", "preBind")

    def events(self) -> list[ClusterEvent]:
        return []

    def pre_filter(self, state: CycleState, pod: Pod) -> Status:
        if pod.spec.resource_claims:
            return Status.unresolvable("pyscheduler does not support spec.resourceClaims")
        return Status.skip()
