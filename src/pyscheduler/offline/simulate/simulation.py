"""The scheduler and stand-ins for the controllers, run until nothing more can happen."""

from collections import Counter
from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import partial

from pyscheduler.engine import Decision
from pyscheduler.framework import NODES, PODS
from pyscheduler.framework.backend import PodEvent
from pyscheduler.offline.manifests.gang_annotations import mistake_notes
from pyscheduler.offline.manifests.inputs import Inputs
from pyscheduler.offline.manifests.skipped import SkippedWorkload, note
from pyscheduler.offline.simulate.clock import just_after
from pyscheduler.offline.simulate.gangs import one_by_one_notes
from pyscheduler.offline.simulate.outcome import (
    Device,
    Eviction,
    EvictionReason,
    Outcome,
    Placement,
    WorkloadPlacement,
    node_use,
    resource_use,
)
from pyscheduler.offline.simulate.past_use import with_past_use_fixed
from pyscheduler.offline.simulate.places import without_later_places
from pyscheduler.offline.simulate.queue_notes import queue_notes
from pyscheduler.offline.world.defaults import PodDefaults
from pyscheduler.offline.world.devices import DeviceClaims, awaits_driver
from pyscheduler.offline.world.extenders import OfflineExtenders
from pyscheduler.offline.world.kinds import scheduled_condition
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.pods import Key, Pods, as_new, controller_of, key_of
from pyscheduler.offline.world.queues import ORDERED_BY_AGE, fair_share_of, longest_min_runtime
from pyscheduler.offline.world.restarts import GroupRestarts
from pyscheduler.offline.world.scheduler import OfflineScheduler
from pyscheduler.offline.world.setup import Setup
from pyscheduler.offline.world.volumes import Volumes
from pyscheduler.offline.world.workloads import Owner, Workloads, is_workload, named_owners

# In virtual seconds. The queue retries even a parked pod within the shorter time.
_LEAST_PATIENCE, _MOST_PATIENCE = 345.0, 3600.0
_RECLAIM_PATIENCE = 15.0  # a retry by FairShare, and the longest default backoff
# Plugins can reject and wake, or evict, each other's pods for ever without time passing.
_MAX_FUTILE_ATTEMPTS = 500
_MAX_RETURNS = 20
_AFTER_MIN_RUNTIME = "Some of these evictions come only once their pods have run for minRuntime."

OnProgress = Callable[[int, int], None]
"""Takes the decisions that have been made, and about how many there will be."""


class Simulation:
    """Call `load`, and in the end `close`. Raises `PluginSetupError`."""

    def __init__(self, setup: Setup, seed: int = 0, on_progress: OnProgress | None = None) -> None:
        self._setup, self._on_progress = setup, on_progress
        self._extenders = OfflineExtenders() if setup.configuration.extenders else None
        configuration = with_past_use_fixed(setup.configuration)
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
        self.cluster.on_event = self._note_event
        GroupRestarts(self.cluster, self._offline.loop, partial(self.evict, reason="Restarted"))
        self.cluster.listeners.append(self._changed)
        self.scheduler.observers.append(self._decided)
        self._notes: list[str] = []
        self._skipped: list[SkippedWorkload] = []
        self._evictions: list[Eviction] = []
        self._evictions_by_uid: dict[str, Eviction] = {}
        self._returns = Counter[Key]()
        self._placed: set[Key] = set()
        self._eviction_reason: EvictionReason = "Preempted"
        self._decisions = self._changes = self._futile = 0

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
        self._notes += inputs.notes + mistake_notes(inputs.objects, self._setup.configuration)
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

    def settle(self, is_enough: Callable[[], bool] = lambda: False) -> None:
        """Let time pass until no pod is pending, or a long wait has changed nothing."""
        self.cluster.has_room, self._futile = True, 0
        self._run_for(0)
        while self.scheduler.pending and self.cluster.has_room and not is_enough():
            if self._fair_share and self._reclaim_goes_on():
                continue
            timers = min(self._offline.loop.until_last_timer(), _MOST_PATIENCE)
            if not self._changes_within(max(timers + 30, _LEAST_PATIENCE)):
                break

    def _reclaim_goes_on(self) -> bool:
        """FairShare works in each second that passes, so it is given no more than it needs."""
        if self._changes_within(_RECLAIM_PATIENCE):
            return True
        if not self._min_runtime:
            return False
        self._offline.loop.epoch += timedelta(seconds=self._min_runtime)  # only the time of day
        if goes_on := self._changes_within(_RECLAIM_PATIENCE):
            self._notes.append(_AFTER_MIN_RUNTIME)
        return goes_on

    def _changes_within(self, seconds: float) -> bool:
        before = self._changes
        self._run_for(seconds)
        return self._changes != before

    def _run_for(self, seconds: float) -> None:
        self._offline.run_for(seconds)
        while self.workloads.advance():
            self._offline.run_for(0)

    def evict(self, pod: Manifest, reason: EvictionReason) -> None:
        self._eviction_reason = reason
        self.cluster.remove("Pod", *key_of(pod))
        self._eviction_reason = "Preempted"

    def _decided(self, decision: Decision) -> None:
        self._decisions += 1
        self._futile += 1
        scheduler = self.scheduler
        if self._futile > _MAX_FUTILE_ATTEMPTS * len(scheduler.pending) and self.cluster.has_room:
            self._notes.append("Stopped, as pods were tried over and over and none was placed.")
            self.cluster.has_room = False  # so that no cycle starts
            self._offline.loop.stop()
        if self._on_progress and not self._decisions % 256:
            self._on_progress(self._decisions, self._decisions + scheduler.queue.sizes()["active"])

    def _changed(self, old: Manifest | None, new: Manifest | None) -> None:
        if old is None and new and new["kind"] == "Pod" and new["spec"].get("resourceClaims"):
            self._offline.loop.call_soon(self._device_claims.generate, key_of(new))
        if new and new["kind"] == "ResourceClaim" and awaits_driver(new):
            self._offline.loop.call_soon(self._device_claims.attach, key_of(new))
        if old is None or old["kind"] != "Pod":
            return
        key, node = key_of(old), old["spec"].get("nodeName")
        if new is None:
            self._returns[key] += 1
            replaced = bool(controller_of(old)) and self._returns[key] <= _MAX_RETURNS
            self._evictions.append(Eviction(*key, node or "", self._eviction_reason, replaced))
            self._evictions_by_uid[old["metadata"]["uid"]] = self._evictions[-1]
            self._offline.loop.call_soon(self._pod_left, old, replaced)
        elif new["spec"].get("nodeName") and not node:
            self._placed.add(key)
        else:
            return
        self._changes += 1
        self._futile = 0

    def _note_event(self, event: PodEvent) -> None:
        """A victim's event follows its deletion. It may name the preemptor by a made-up UID."""
        if event.reason == "Preempted" and (eviction := self._evictions_by_uid.get(event.pod.uid)):
            eviction.message, by = event.note, event.related
            if by:
                eviction.message = event.note.replace(f"pod {by.uid} ", f"pod {by.key} ")

    def _pod_left(self, pod: Manifest, replaced: bool) -> None:
        self.pods.collect_garbage(pod)
        self._device_claims.release(pod)
        if replaced:  # under its old name, so that the reader can follow it
            self.pods.restore(as_new(pod, pod["metadata"]["name"]))

    def placement(self, key: Key) -> Placement:
        pod = self.cluster.find("Pod", *key)
        if pod is None:
            refusal = self.pods.refused.get(key)
            return Placement(*key, None, refusal.message if refusal else "it was evicted")
        if node := pod["spec"].get("nodeName"):
            return Placement(*key, node, "", self._devices_of(pod))
        queued = self.scheduler.queue.get(pod["metadata"]["uid"])
        if queued and queued.gate:
            return Placement(*key, None, queued.gate.message)
        message = scheduled_condition(pod).get("message")
        return Placement(*key, None, message or "it was still waiting at the end")

    def _devices_of(self, pod: Manifest) -> list[Device]:
        claims = self._device_claims.claims_of(pod)
        allocations = (claim.get("status", {}).get("allocation", {}) for claim in claims)
        return [
            Device(result["driver"], result["pool"], result["device"])
            for allocation in allocations
            for result in allocation.get("devices", {}).get("results", ())
        ]

    def outcome(self) -> Outcome:
        manifests = {key_of(pod): pod for pod in self.cluster.objects("Pod")}
        manifests |= {key: refusal.pod for key, refusal in self.pods.refused.items()}
        placements = [self.placement(key) for key in sorted(manifests)]
        workloads: dict[tuple[str, ...], WorkloadPlacement] = {}
        tried: list[tuple[Owner, Manifest]] = []
        for each in placements:
            key = each.namespace, each.name
            if each.node is None or key in self._placed:
                owner = self.workloads.owner_of(manifests[key]) or ("Pod", *key)
                tried.append((owner, manifests[key]))
                workload = workloads.get(owner) or workloads.setdefault(
                    owner, WorkloadPlacement(*owner)
                )
                counts = workload.nodes if each.node else workload.pending
                where = each.node or each.message
                counts[where] = counts.get(where, 0) + 1
                for name in map(str, each.devices):
                    workload.devices[name] = workload.devices.get(name, 0) + 1
        watches = self.scheduler.watches
        nodes, pods = (watches.acquire(kind).objects.values() for kind in (NODES, PODS))
        watches.release(NODES)
        watches.release(PODS)
        use = node_use(nodes, pods)
        outcome = Outcome(
            self._setup.name,
            str(self._setup.configuration.kubernetes_version),
            placements,
            list(workloads.values()),
            sorted(self._evictions, key=lambda each: (each.namespace, each.name)),
            use,
            resource_use(use, pods, _served_by_devices(manifests.values())),
            [*dict.fromkeys(self._notes), *self.gang_notes(tried), *self._unfinished_notes()],
            self._skipped,
        )
        if self._fair_share:
            outcome.queues = self._fair_share.report()
            outcome.notes += queue_notes(
                self.cluster, self._setup.configuration, pods, self.pods.adopted
            )
            for workload in outcome.workloads:
                workload.pending = without_later_places(workload.pending)
        return outcome

    def gang_notes(self, tried: Iterable[tuple[Owner, Manifest]]) -> list[str]:
        places_gangs = {name: each.places_gangs for name, each in self.scheduler.profiles.items()}
        return one_by_one_notes(tried, self._setup.configuration, places_gangs)

    def _unfinished_notes(self) -> list[str]:
        return note(
            "These have more pods, which are made only once their pending ones run",
            named_owners(self.workloads.unfinished),
        )


def _served_by_devices(pods: Iterable[Manifest]) -> set[str]:
    statuses = (pod.get("status", {}).get("extendedResourceClaimStatus", {}) for pod in pods)
    return {
        each["resourceName"] for of_pod in statuses for each in of_pod.get("requestMappings", ())
    }
