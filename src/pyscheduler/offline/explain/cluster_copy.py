"""A copy of the cluster, with a scheduler that answers questions but starts no cycle itself."""

from collections.abc import Callable, Coroutine, Iterable, Mapping
from datetime import UTC, datetime
from itertools import filterfalse
from typing import Any, TypeVar

from msgspec import UNSET

from pyscheduler.engine import Diagnosis
from pyscheduler.framework import Pod
from pyscheduler.framework.backend import ExtenderTransport
from pyscheduler.offline.explain.report import Victim
from pyscheduler.offline.world.devices import DeviceClaims
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.pods import key_of
from pyscheduler.offline.world.queues import ORDERED_BY_AGE, fair_share_of, told_place
from pyscheduler.offline.world.scheduler import OfflineScheduler
from pyscheduler.offline.world.setup import Setup

T = TypeVar("T")


class ClusterCopy:
    def __init__(
        self, setup: Setup, extenders: ExtenderTransport | None = None, now: datetime | None = None
    ) -> None:
        self._offline = OfflineScheduler(
            setup.configuration, setup.plugins, extenders=extenders, standby=True
        )
        self._offline.loop.epoch = now or datetime.now(UTC)
        self._victims: list[Victim] = []
        self.cluster = self._offline.cluster
        self.cluster.graceful_deletion = True
        self.cluster.listeners.append(self._note_victim)
        self.fair_share = fair_share_of(self._offline.scheduler)
        if self.fair_share:
            self.cluster.dated_kinds = ORDERED_BY_AGE

    def close(self) -> None:
        self._offline.close()

    def load(self, objects: Iterable[Manifest]) -> None:
        for each in sorted(objects, key=told_place) if self.fair_share else objects:
            self.cluster.put(each)

    def add_pending(self, pod: Manifest) -> str:
        """Returns its UID."""
        return str(self.with_claims(self.cluster.put(pod))["metadata"]["uid"])

    def with_claims(self, pod: Manifest) -> Manifest:
        """A loaded pod as it is stored, once it has the claims that it lacked."""
        if not pod["spec"].get("nodeName"):
            DeviceClaims(self.cluster).generate(key_of(pod))
        return self.cluster.find("Pod", *key_of(pod)) or pod

    def bind(self, nodes: Mapping[Pod, str]) -> None:
        for pod, node_name in nodes.items():
            if stored := self.cluster.find("Pod", pod.namespace, pod.name):
                self.cluster.merge(stored, {"spec": {"nodeName": node_name}})

    def remove_terminating(self) -> None:
        for pod in list(filterfalse(is_staying, self.cluster.objects("Pod"))):
            self.cluster.remove("Pod", *key_of(pod))

    def catch_up(self) -> None:
        """Have the plugins see all that was loaded."""
        self._offline.run_for(0)

    def ask(self, uid: str, question: Callable[[Diagnosis], Coroutine[Any, Any, T]]) -> T:
        return self._offline.result_of(self._offline.scheduler.diagnose(uid, question))

    def take_victims(self) -> list[Victim]:
        """Those that were evicted since the last call."""
        victims, self._victims = self._victims, []
        return victims

    def _note_victim(self, old: Manifest | None, new: Manifest | None) -> None:
        if old and old["kind"] == "Pod" and is_staying(old) and not is_staying(new):
            node, priority = old["spec"].get("nodeName", ""), old["spec"].get("priority", 0)
            moved_to = self._offline.scheduler.moving_to(old["metadata"]["uid"]) or UNSET
            self._victims.append(Victim("/".join(key_of(old)), node, priority, moved_to))


def is_staying(pod: Manifest | None) -> bool:
    return pod is not None and not pod["metadata"].get("deletionTimestamp")
