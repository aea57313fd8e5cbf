"""The filter of the python-filter workload, written as a user would: it keeps nothing."""

from pyscheduler.framework import Plugin, Status

POOL = "example.com/pool"


class RequirePool(Plugin):
    def filter(self, state, pod, node):
        pool = pod.annotations.get(POOL)
        if pool and node.labels.get(POOL) != pool:
            return Status.unschedulable("node(s) were in another pool")
        return None
