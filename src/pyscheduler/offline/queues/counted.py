"""Has FairShare count the queues itself, on a copy of the whole cluster."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from datetime import datetime

from pyscheduler.framework import KubernetesVersion, Pod
from pyscheduler.loader import Registry
from pyscheduler.offline.explain.cluster_copy import ClusterCopy, is_staying
from pyscheduler.offline.manifests.queue_capacity import capacity_notes
from pyscheduler.offline.manifests.queue_labels import QueueLabels
from pyscheduler.offline.manifests.run_times import run_time_notes
from pyscheduler.offline.manifests.skipped import note
from pyscheduler.offline.queues.assumed import assumed_setup, assumption_note
from pyscheduler.offline.queues.overview import IN_NO_LINE, NO_QUEUES, Overview
from pyscheduler.offline.queues.starts import add_starts
from pyscheduler.offline.simulate.clock import clock_note
from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.queues import is_queue, sharing_profiles
from pyscheduler.offline.world.setup import Setup


def count_by_assumption(
    registry: Registry,
    version: KubernetesVersion,
    objects: Sequence[Manifest],
    now: datetime | None = None,
) -> Overview:
    setup = assumed_setup(registry, objects).following(version)
    overview = count_queues(setup, objects, now)
    profiles = sharing_profiles(setup.configuration)
    if len(profiles) > 1 or QueueLabels(objects).stray_notes(_active_pods(objects), profiles):
        overview.notes.append(assumption_note(profiles))
    if any("pastUse" in each.get("status", ()) for each in filter(is_queue, objects)):
        overview.notes.append("With no --config, these shares leave out the queues' past use.")
    return overview


def count_queues(
    setup: Setup, objects: Sequence[Manifest], now: datetime | None = None
) -> Overview:
    """A profile of the setup must enable FairShare. `now` is for files."""
    profiles, pods = sharing_profiles(setup.configuration), _active_pods(objects)
    with closing(ClusterCopy(setup, now=now)) as copy:
        assert copy.fair_share is not None
        copy.load(objects)
        for each in objects:
            if each["kind"] == "Pod" and each["spec"].get("resourceClaims"):
                copy.with_claims(each)
        copy.catch_up()
        queues = copy.fair_share.report()
        pending = (p for p in pods if p.spec.scheduler_name in profiles and not p.spec.node_name)
        refused = [pod.key for pod in pending if not copy.fair_share.queue_name_of(pod)]
        has_worked_out = add_starts(queues, copy)
    labels = QueueLabels(objects)
    notes = [] if any(map(is_queue, objects)) else [NO_QUEUES]
    notes += note(IN_NO_LINE, refused) + labels.stray_notes(pods, profiles)
    notes += labels.misplaced_notes(objects) + capacity_notes(objects)
    notes += run_time_notes(objects, setup.configuration)
    notes += [clock_note(now)] if now and has_worked_out else []
    return Overview(queues, notes)


def _active_pods(objects: Iterable[Manifest]) -> list[Pod]:
    pods = (each for each in objects if each["kind"] == "Pod")
    return [Pod.from_dict(p) for p in pods if is_staying(p) and not kinds.has_succeeded(p)]
