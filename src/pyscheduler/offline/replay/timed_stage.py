"""A stage on which time matters: pods end, victims take their grace period, and budgets refill."""

import math
from collections.abc import Callable, Iterable
from datetime import datetime

from pyscheduler.engine import Decision
from pyscheduler.framework import Pod
from pyscheduler.offline.manifests.inputs import Inputs
from pyscheduler.offline.replay.capacity import Tenancy
from pyscheduler.offline.simulate.stage import Stage
from pyscheduler.offline.world.budgets import Budgets
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.pods import is_binding, key_of
from pyscheduler.offline.world.setup import Setup
from pyscheduler.plugins.fair_share import FairShare
from pyscheduler.plugins.fair_share.run_times import runtime_of

# In virtual seconds. The scheduler pauses a job for an hour at most. A user's plugin may go by the
# time of day or the day of the week, so its pods are retried as they are in a cluster.
_PATIENCE, _PATIENCE_WITH_PLUGINS, _RETRY_PERIOD = 2 * 3600.0, 8 * 86400.0, 300.0
_LAST_TIME = 4e9
"""Over a century. Much later, a float could no longer tell one microsecond from the next."""


class TimedStage(Stage):
    def __init__(self, setup: Setup, seed: int) -> None:
        super().__init__(setup, setup.configuration, seed)
        self.loop = self._offline.loop
        self.cluster.graceful_deletion = self.cluster.starts_pods = True
        self.cluster.on_event = lambda _: None
        self.cluster.listeners.append(self._follow)
        self.scheduler.stop_polling()
        plugins = [each for p in self.scheduler.profiles.values() for each in p.plugins.values()]
        for plugin in plugins:
            if isinstance(plugin, FairShare):
                plugin.stop_polling()
        self._users_plugins = {
            each.name for each in plugins if not type(each).__module__.startswith("pyscheduler.")
        }
        self.played: dict[str, Callable[[Manifest | None, Manifest | None], None]] = {}
        """By the name of a job's pod, who follows it. The input's own pods are not here."""
        self.tenancies: dict[str, Tenancy] = {}
        """By UID, those of the input's own pods."""
        self.evicted_tenants = 0
        self._ending: set[str] = set()
        self._horizon = self._last_attempt = 0.0
        self._changes, self._will_retry = 0, False

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(self._notes))

    def set_up(
        self, inputs: Inputs, now: datetime, steps: Iterable[Callable[[Stage], None]]
    ) -> None:
        self.loop.epoch = now
        self.load(inputs)
        self._run_for(0)
        for step in steps:
            step(self)
            self._run_for(0)
        Budgets(self.cluster, self.loop)

    def call_at(self, time: float, callback: Callable[[], None]) -> Callable[[], None]:
        """`run` waits for it. What it returns calls it off."""
        if time > _LAST_TIME:
            return lambda: None
        self._horizon = max(self._horizon, time)
        return self.loop.call_at(time, callback).cancel

    def run(self, is_over: Callable[[], object] = lambda: False) -> None:
        """Until that, or until nothing is left to happen."""
        patience = _PATIENCE_WITH_PLUGINS if self._users_plugins else _PATIENCE + self._min_runtime
        self.cluster.has_room, before = True, -1
        self._run_for(0)
        while self.cluster.has_room and self._changes != before and not is_over():
            before = self._changes
            self._run_for(max(self._horizon - self.loop.time(), 0) + patience)

    def remove(self, pod: Manifest) -> None:
        """Unless it has gone already."""
        stored = self.cluster.find("Pod", *key_of(pod))
        if stored and stored["metadata"]["uid"] == pod["metadata"]["uid"]:
            self.cluster.remove("Pod", *key_of(pod))

    def _follow(self, old: Manifest | None, new: Manifest | None) -> None:
        pod = new or old
        if not pod or pod["kind"] != "Pod":
            return
        deadline = pod["metadata"].get("deletionTimestamp")
        is_evicted = bool(old and deadline and "deletionTimestamp" not in old["metadata"])
        if old and new and not (is_evicted or is_binding(old, new)):
            return
        self._changes, self._futile = self._changes + 1, 0
        if is_evicted:
            self.call_at(self._time_of(datetime.fromisoformat(deadline)), lambda: self.remove(pod))
        if follow := self.played.get(pod["metadata"]["name"]):
            follow(old, new)
            self._returns.clear()  # only evictions that no job has led to can be without end
        elif new and new["spec"].get("nodeName") and not deadline:
            self._move_in(new)
        elif tenancy := self.tenancies.get(pod["metadata"]["uid"]):
            tenancy.until = None if new else self.loop.time()
            self.evicted_tenants += is_evicted
        if self._users_plugins and not self._will_retry:
            self._will_retry = True
            self.loop.call_later(_RETRY_PERIOD, self._retry)

    def _move_in(self, pod: Manifest) -> None:
        """One of the input's own ends only if it states a run time."""

        def end() -> None:
            self._ending.add(pod["metadata"]["uid"])
            self.remove(pod)

        tenancy = Tenancy(Pod.from_dict(pod), self.loop.time())
        self.tenancies[tenancy.pod.uid] = tenancy
        if (runtime := runtime_of(tenancy.pod)) < math.inf:
            started = tenancy.pod.status.start_time or tenancy.pod.metadata.creation_timestamp
            self.call_at(self._time_of(started or self.loop.now()) + runtime, end)

    def _retry(self) -> None:
        queue = self.scheduler.queue
        uids = [each.pod.uid for each in queue if each.rejectors & self._users_plugins]
        self._will_retry = bool(self.scheduler.pending)
        if uids:
            self.scheduler.retry(uids)
        if self._will_retry:
            self.loop.call_later(_RETRY_PERIOD, self._retry)

    def _count_attempt(self, decision: Decision) -> None:
        """Only those at one instant can be without end."""
        if self._last_attempt != self.loop.time():
            self._last_attempt, self._futile = self.loop.time(), 0
        super()._count_attempt(decision)

    def _note_removal(self, pod: Manifest) -> bool:
        metadata = pod["metadata"]
        has_ended = metadata["name"] in self.played or metadata["uid"] in self._ending
        return not has_ended and super()._note_removal(pod)

    def _time_of(self, time: datetime) -> float:
        return (time - self.loop.epoch).total_seconds()
