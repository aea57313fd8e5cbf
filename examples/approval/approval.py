from pyscheduler.framework import (
    OWN_POD,
    PODS,
    Action,
    ClusterEvent,
    Duration,
    Plugin,
    PluginArgs,
    Status,
)

APPROVAL = "example.com/approval"
DENIED = "the pod was denied approval"


class Approval(Plugin):
    """Binds, refuses or holds a pod as its annotation `example.com/approval` says.

    `allow`, or no annotation, binds it. `deny` refuses it. Anything else holds its node for it
    until the annotation changes or `patience` runs out.
    """

    class Args(PluginArgs):
        patience: Duration = Duration(60)

    def __init__(self):
        self.handle.watch(PODS, self._pod_changed)

    def events(self):
        """A pod that was refused, or waited too long, is tried again when it is edited."""
        return [ClusterEvent(OWN_POD, Action.UPDATE)]

    def permit(self, state, pod, node_name):
        match decision(pod):
            case "allow":
                return None
            case "deny":
                return Status.unschedulable(DENIED)
        self.handle.record_event(pod, "AwaitingApproval", f"Holding a place on {node_name}")
        return Status.wait(self.args.patience)

    def _pod_changed(self, old, new):
        if new and (waiting := self.handle.waiting_pods.get(new.uid)):
            match decision(new):
                case "allow":
                    waiting.allow(self.name)
                case "deny":
                    waiting.reject(self.name, DENIED)


def decision(pod):
    return pod.annotations.get(APPROVAL, "allow")
