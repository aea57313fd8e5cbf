from pyscheduler.framework import Plugin, Status


class RequireLabel(Plugin):
    """Keeps a pod annotated `require-node-label: KEY` to the nodes that have that label."""

    def filter(self, state, pod, node):
        label = pod.annotations.get("require-node-label")
        if label and label not in node.labels:
            return Status.unschedulable("node(s) lacked the required label")
        return None
