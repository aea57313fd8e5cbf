from pyscheduler.framework import Plugin, QueuedPod


class PrioritySort(Plugin):
    """Higher priority first, and then the pod that has waited longest since it was last tried."""

    def sort_key(self, queued: QueuedPod) -> tuple[int, float]:
        return -queued.pod.priority, queued.timestamp
