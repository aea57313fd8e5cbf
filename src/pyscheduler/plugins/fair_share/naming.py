"""How a pod, its PodGroup or its namespace names a queue."""

from pyscheduler.framework import ApiObject, Pod
from pyscheduler.plugins.coscheduling.groups import PodGroup, group_of
from pyscheduler.plugins.fair_share.objects import DEFAULT_QUEUE, PREEMPTIBLE, QUEUE_LABEL

NON_PREEMPTIBLE = "non-preemptible"
_KAI_LABELS = "kai.scheduler/queue", "runai/queue"
_VOLCANO_KEYS = "scheduling.volcano.sh/queue-name", "volcano.sh/queue-name"


def named_queue(subject: Pod | ApiObject | None) -> str:
    """By its own metadata or spec alone."""
    if subject is None:
        return ""
    labels, annotations = subject.labels, subject.annotations
    for key in (QUEUE_LABEL, *_KAI_LABELS):
        if name := labels.get(key):
            return name
    by_volcano = [annotations.get(key) or labels.get(key) for key in _VOLCANO_KEYS]
    if isinstance(subject, PodGroup):
        by_volcano.append(subject.spec.queue)
    # Volcano writes `default` wherever the user has written nothing.
    return next((name for name in by_volcano if name and name != DEFAULT_QUEUE), "")


def is_marked_non_preemptible(pod: Pod) -> bool:
    stated = pod.labels.get(PREEMPTIBLE) or pod.annotations.get(PREEMPTIBLE)
    if stated:
        return stated.lower() == "false"
    return pod.labels.get("kai.scheduler/preemptibility") == NON_PREEMPTIBLE


def job_name(pod: Pod) -> str:
    """Its PodGroup's, its controller's, or its own."""
    if group := group_of(pod):
        return group.key.partition("/")[2]
    owner = pod.metadata.controller
    return owner.name if owner else pod.name
