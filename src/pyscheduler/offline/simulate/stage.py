"""The scheduler and stand-ins for the controllers, on the objects of the input."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from pyscheduler.config import Configuration
from pyscheduler.engine import Decision
from pyscheduler.offline.manifests.gang_annotations import mistake_notes
from pyscheduler.offline.manifests.inputs import Inputs
from pyscheduler.offline.manifests.run_times import run_time_notes
from pyscheduler.offline.manifests.skipped import SkippedWorkload
from pyscheduler.offline.simulate.clock import just_after
from pyscheduler.offline.simulate.outcome import EvictionReason
from pyscheduler.offline.world.defaults import PodDefaults
from pyscheduler.offline.world.devices import DeviceClaims, awaits_driver
from pyscheduler.offline.world.extenders import OfflineExtenders
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.pods import Key, Pods, as_new, controller_of, key_of
from pyscheduler.offline.world.queues import ORDERED_BY_AGE, fair_share_of, longest_min_runtime
from pyscheduler.offline.world.restarts import GroupRestarts
from pyscheduler.offline.world.scheduler import OfflineScheduler
from pyscheduler.offline.world.setup import Setup
from pyscheduler.offline.world.volumes import Volumes
from pyscheduler.offline.world.workloads import Workloads, is_workload

# Plugins can reject and wake, or evict, each other's pods for ever without time passing.
_MAX_FUTILE_ATTEMPTS = 500
_MAX_RETURNS = 20

OnProgress = Callable[[int, int], None]
"""Takes how much has been done, and about how much there will be."""


class Stage:
    """Call `load`, and in the end `close`. Raises `PluginSetupError`."""

    def __init__(self, setup: Setup, configuration: Configuration, seed: int) -> None:
        """`configuration` is the setup's, as it is to be run."""
        self._setup = setup
        self._extenders = OfflineExtenders() if configuration.extenders else None
        try:
            self._offline = OfflineScheduler(
                configuration, setup.plugins, seed=seed, extenders=self._extenders
            )
        except BaseException:
            self._close_extenders()
            raise
        self.cluster, self.scheduler = self._offline.cluster, self._offline.scheduler
        self._fair_share, self._min_runtime = fair_share_of(self.scheduler), 0.0
        self._device_claims = DeviceClaims(self.cluster)
        GroupRestarts(self.cluster, self._offline.loop, partial(self.evict, reason="Restarted"))
        self.cluster.listeners.append(self._changed)
        self.scheduler.observers.append(self._count_attempt)
        self._notes: list[str] = []
        self._skipped: list[SkippedWorkload] = []
        self._returns = Counter[Key]()
        self._eviction_reason: EvictionReason = "Preempted"
        self._futile = 0
        """The attempts since anything last came of one."""

    def close(self) -> None:
        self._offline.close()
        self._close_extenders()

    def _close_extenders(self) -> None:
        if self._extenders:
            self._extenders.close()

    def load(self, inputs: Inputs) -> None:
        cluster, loop = self.cluster, self._offline.loop
        if self._fair_share:
            loop.epoch = just_after([*inputs.objects, *inputs.pods], loop.epoch)
            cluster.dated_kinds = ORDERED_BY_AGE
            self._min_runtime = longest_min_runtime(inputs.objects)
        self.began = loop.epoch
        self._notes += inputs.notes + mistake_notes(inputs.objects, self._setup.configuration)
        self._notes += run_time_notes([*inputs.objects, *inputs.pods], self._setup.configuration)
        self._skipped += inputs.skipped_workloads
        profiles = [profile.scheduler_name for profile in self._setup.configuration.profiles]
        self.pods = Pods(cluster, PodDefaults(inputs.objects), profiles)
        claims = [each for each in inputs.objects if each["kind"] == "PersistentVolumeClaim"]
        others = [cluster.put(o) for o in inputs.objects if o["kind"] != "PersistentVolumeClaim"]
        self.workloads = Workloads(cluster, self.pods)
        Volumes(cluster, loop)
        for claim in claims:
            cluster.put(claim)
        for name in sorted({key_of(each)[0] for each in (*inputs.objects, *inputs.pods)} - {""}):
            self.ensure_namespace(name)
        for namespace in list(cluster.objects("Namespace")):
            self.ensure_namespace(namespace["metadata"]["name"])
        for pod in inputs.leaving:
            self._device_claims.release(pod)
            cluster.show_succeeded(pod)
        for pod in inputs.pods:
            if pod["metadata"].get("uid"):
                self.pods.restore(pod)
            else:
                self.pods.create(pod)
        self.workloads.expand(filter(is_workload, others))

    def ensure_namespace(self, name: str) -> None:
        bare = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
        label = {"metadata": {"labels": {"kubernetes.io/metadata.name": name}}}
        self.cluster.merge(self.cluster.find("Namespace", "", name) or bare, label)

    def evict(self, pod: Manifest, reason: EvictionReason) -> None:
        self._eviction_reason = reason
        self.cluster.remove("Pod", *key_of(pod))
        self._eviction_reason = "Preempted"

    def _run_for(self, seconds: float) -> None:
        self._offline.run_for(seconds)
        while self.workloads.advance():
            self._offline.run_for(0)

    def _count_attempt(self, _decision: Decision) -> None:
        self._futile += 1
        most = _MAX_FUTILE_ATTEMPTS * len(self.scheduler.pending)
        if self._futile > most and self.cluster.has_room:
            self._notes.append("Stopped, as pods were tried over and over and none was placed.")
            self.cluster.has_room = False  # so that no cycle starts
            self._offline.loop.stop()

    def _changed(self, old: Manifest | None, new: Manifest | None) -> None:
        if old is None and new and new["kind"] == "Pod" and new["spec"].get("resourceClaims"):
            self._offline.loop.call_soon(self._device_claims.generate, key_of(new))
        if new and new["kind"] == "ResourceClaim" and awaits_driver(new):
            self._offline.loop.call_soon(self._device_claims.attach, key_of(new))
        if old and old["kind"] == "Pod" and new is None:
            self._offline.loop.call_soon(self._pod_left, old, self._note_removal(old))

    def _note_removal(self, pod: Manifest) -> bool:
        """Says whether its controller replaces it."""
        self._returns[key_of(pod)] += 1
        return bool(controller_of(pod)) and self._returns[key_of(pod)] <= _MAX_RETURNS

    def _pod_left(self, pod: Manifest, replaced: bool) -> None:
        self.pods.collect_garbage(pod)
        self._device_claims.release(pod)
        if replaced:  # under its old name, so that the reader can follow it
            self.pods.restore(as_new(pod, pod["metadata"]["name"]))
