"""Runs a stage until nothing more can happen, and tells where every pod has ended up."""

from collections.abc import Callable, Iterable
from datetime import timedelta

from pyscheduler.engine import Decision
from pyscheduler.framework import NODES, PODS
from pyscheduler.framework.backend import PodEvent
from pyscheduler.offline.manifests.skipped import note
from pyscheduler.offline.simulate.clock import clock_note
from pyscheduler.offline.simulate.gangs import one_by_one_notes
from pyscheduler.offline.simulate.outcome import (
    Device,
    Eviction,
    Outcome,
    Placement,
    WorkloadPlacement,
    node_use,
    resource_use,
)
from pyscheduler.offline.simulate.past_use import with_past_use_fixed
from pyscheduler.offline.simulate.places import without_later_places
from pyscheduler.offline.simulate.queue_notes import queue_notes
from pyscheduler.offline.simulate.stage import OnProgress, Stage
from pyscheduler.offline.simulate.starts import EarlierStarts
from pyscheduler.offline.world.census import free_gpus
from pyscheduler.offline.world.kinds import scheduled_condition
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.pods import Key, is_binding, key_of
from pyscheduler.offline.world.setup import Setup
from pyscheduler.offline.world.workloads import Owner, named_owners

# In virtual seconds. The queue retries even a parked pod within the shorter time.
_LEAST_PATIENCE, _MOST_PATIENCE = 345.0, 3600.0
_RECLAIM_PATIENCE = 15.0  # a retry by FairShare, and the longest default backoff
_AFTER_MIN_RUNTIME = "Some of these evictions come only once their pods have run for minRuntime."


class Simulation(Stage):
    def __init__(self, setup: Setup, seed: int = 0, on_progress: OnProgress | None = None) -> None:
        super().__init__(setup, with_past_use_fixed(setup.configuration), seed)
        self._on_progress = on_progress
        self.cluster.on_event = self._note_event
        self.cluster.listeners.append(self._note_placement)
        self.scheduler.observers.append(self._decided)
        self._evictions: list[Eviction] = []
        self._evictions_by_uid: dict[str, Eviction] = {}
        self._placed: set[Key] = set()
        self._decisions = self._changes = 0
        self._starts = EarlierStarts()

    def settle(self, is_enough: Callable[[], bool] = lambda: False) -> None:
        """Let time pass until no pod is pending, or a long wait has changed nothing."""
        self.cluster.has_room, self._futile = True, 0
        self._starts = EarlierStarts()
        self._run_for(0)
        while self.scheduler.pending and self.cluster.has_room and not is_enough():
            if self._fair_share and self._fair_share.first_in_need():
                self._starts = EarlierStarts(self.cluster.objects("Pod"))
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
        if self._changes != before:
            self._starts = EarlierStarts()
        return self._changes != before

    def _decided(self, decision: Decision) -> None:
        self._decisions += 1
        if self._on_progress and not self._decisions % 256:
            active = self.scheduler.queue.sizes()["active"]
            self._on_progress(self._decisions, self._decisions + active)

    def _note_placement(self, old: Manifest | None, new: Manifest | None) -> None:
        if old and new and is_binding(old, new):
            self._placed.add(key_of(new))
            self._changes += 1
            self._futile = 0

    def _note_removal(self, pod: Manifest) -> bool:
        replaced, node = super()._note_removal(pod), pod["spec"].get("nodeName", "")
        self._evictions.append(Eviction(*key_of(pod), node, self._eviction_reason, replaced))
        self._evictions_by_uid[pod["metadata"]["uid"]] = self._evictions[-1]
        self._changes += 1
        self._futile = 0
        return replaced

    def _note_event(self, event: PodEvent) -> None:
        """A victim's event follows its deletion. It may name the preemptor by a made-up UID."""
        eviction = self._evictions_by_uid.get(event.pod.uid)
        if eviction and event.reason == "Moved":
            eviction.reason, eviction.message = "Moved", event.note
        elif eviction and event.reason == "Preempted":
            eviction.message, by = event.note, event.related
            if by:
                eviction.message = event.note.replace(f"pod {by.uid} ", f"pod {by.key} ")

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
        message = self._starts.in_message(key, scheduled_condition(pod).get("message", ""))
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
        if gpus := free_gpus(self.scheduler):
            outcome.free_gpus = gpus
        if self._fair_share:
            outcome.queues = self._fair_share.report()
            if self._starts.put_in(outcome.queues):
                outcome.notes.append(clock_note(self.began))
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
