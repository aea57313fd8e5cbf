"""Notes on the quotas that a simulation with FairShare has not applied as the user may expect."""

from collections.abc import Collection, Iterable

from pyscheduler.config import Configuration
from pyscheduler.framework import Pod
from pyscheduler.offline.manifests.queue_capacity import capacity_notes
from pyscheduler.offline.manifests.queue_labels import QueueLabels, sample_pods
from pyscheduler.offline.manifests.skipped import note
from pyscheduler.offline.world.memory_cluster import Manifest, MemoryCluster
from pyscheduler.offline.world.pods import Key
from pyscheduler.offline.world.queues import sharing_profiles

_ADOPTED = (
    "These pods are held to their queue only here, since they name a scheduler that this "
    "configuration lacks and were given to its first profile"
)


def queue_notes(
    cluster: MemoryCluster,
    configuration: Configuration,
    pods: Collection[Pod],
    adopted: Collection[Key],
) -> list[str]:
    """`adopted` are the pods that were given to the first profile."""
    objects, sharing = list(cluster.all_objects()), sharing_profiles(configuration)
    labels = QueueLabels(objects)
    counted = (
        pod
        for pod in pods
        if (pod.namespace, pod.name) in adopted and pod.spec.scheduler_name in sharing
    )
    return [
        *labels.stray_notes(pods, sharing),
        *_adopted_notes(labels, counted),
        *labels.misplaced_notes(objects),
        *capacity_notes(objects),
    ]


def queue_notes_on_copies(
    cluster: MemoryCluster, configuration: Configuration, model: Manifest
) -> list[str]:
    """For `--fit`."""
    if not (sharing := sharing_profiles(configuration)):
        return []
    labels, pods = QueueLabels(cluster.all_objects()), list(sample_pods(model))
    profiles = [each.scheduler_name for each in configuration.profiles]
    adopted = [p for p in pods if profiles[0] in sharing and p.spec.scheduler_name not in profiles]
    return [
        *labels.stray_notes((pod for pod in pods if pod not in adopted), sharing),
        *_adopted_notes(labels, adopted),
        *labels.misplaced_notes([model]),
    ]


def _adopted_notes(labels: QueueLabels, pods: Iterable[Pod]) -> list[str]:
    return note(_ADOPTED, sorted({pod.key for pod in pods if labels.queue_of(pod)}))
