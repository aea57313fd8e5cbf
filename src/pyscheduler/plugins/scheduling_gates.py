from pyscheduler.framework import OWN_POD, Action, ClusterEvent, Plugin, Pod, Status


class SchedulingGates(Plugin):
    """Keeps a pod out of the queue while it has `spec.schedulingGates`."""

    def events(self) -> list[ClusterEvent]:
        return [ClusterEvent(OWN_POD, Action.UPDATE_POD_SCHEDULING_GATES_ELIMINATED)]

    def pre_enqueue(self, pod: Pod) -> Status | None:
        if not pod.spec.scheduling_gates:
            return None
        names = " ".join(gate.name for gate in pod.spec.scheduling_gates)
        return Status.unresolvable(f"waiting for scheduling gates: [{names}]")
