"""Makes the scheduler that loads it misbehave on request."""

import time
from pathlib import Path

from pyscheduler.app import health
from pyscheduler.cache import Cache
from pyscheduler.framework import Plugin, Status


class Trouble(Plugin):
    """A pod's annotations say what it does."""

    def pre_filter(self, state, pod):
        done = time.monotonic() + float(pod.annotations.get("compute-seconds", 0))
        while time.monotonic() < done:
            pass
        if flag := pod.annotations.get("block-while-exists"):
            health.STUCK_AFTER = float(pod.annotations.get("stuck-after", health.STUCK_AFTER))
            self.handle.log.info("Blocking")
            while Path(flag).exists():
                pass

    def permit(self, state, pod, node_name):
        return Status.wait(600) if "wait" in pod.annotations else None

    def unreserve(self, state, pod, node_name):
        self.handle.log.info("Unreserved", pod=pod.key)


def set_node(cache, node, original=Cache.set_node):
    """A plugin's exception only fails its pod, so a crash has to come from within."""
    if node.name == "crash":
        raise RuntimeError("a fault in the cache")
    original(cache, node)


Cache.set_node = set_node
