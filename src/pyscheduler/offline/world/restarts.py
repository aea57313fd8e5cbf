"""Stands in for LeaderWorkerSet's controller where a group loses a pod: the others go too."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable

from pyscheduler.offline.world.memory_cluster import Manifest, MemoryCluster
from pyscheduler.offline.world.pods import key_of

_LWS = "leaderworkerset.sigs.k8s.io/"


class GroupRestarts:
    def __init__(
        self,
        cluster: MemoryCluster,
        loop: asyncio.AbstractEventLoop,
        evict: Callable[[Manifest], None],
    ) -> None:
        self._cluster, self._loop, self._evict = cluster, loop, evict
        self._placed = defaultdict[tuple[str, str, str], dict[str, Manifest]](dict)
        """By namespace, set and group, and then by UID."""
        cluster.listeners.append(self._changed)

    def _changed(self, old: Manifest | None, new: Manifest | None) -> None:
        pod = new or old
        if not pod or pod["kind"] != "Pod" or not pod["spec"].get("nodeName"):
            return
        labels, uid = pod["metadata"].get("labels", {}), pod["metadata"]["uid"]
        if not (name := labels.get(f"{_LWS}name")):
            return
        group = key_of(pod)[0], name, labels.get(f"{_LWS}group-index", "")
        if new:
            self._placed[group][uid] = new
        elif self._placed[group].pop(uid, None):
            lws = self._cluster.find("LeaderWorkerSet", *group[:2])
            policy = lws and lws["spec"]["leaderWorkerTemplate"].get("restartPolicy")
            # The workers belong to their leader, so they go with it under any policy.
            if policy not in ("None", "Default") or labels.get(f"{_LWS}worker-index") == "0":
                self._loop.call_soon(self._restart, self._placed.pop(group).values())

    def _restart(self, pods: Iterable[Manifest]) -> None:
        for pod in pods:
            stored = self._cluster.find("Pod", *key_of(pod))
            if stored and stored["metadata"]["uid"] == pod["metadata"]["uid"]:
                self._evict(stored)
