"""The queue's metrics. Some count pods, and others *entities*, of which a gang is one."""

from collections import Counter
from collections.abc import Iterable, Mapping

from pyscheduler.queue.queued_pod import QueuedGang, QueuedPod
from pyscheduler.telemetry.logs import get_logger, verbose
from pyscheduler.telemetry.metrics import Metrics

log = get_logger()


def count_arrival(metrics: Metrics, queued: QueuedPod, event: str) -> None:
    queued.last_event = event
    entry = queued.gang or queued
    tier = entry.tier
    metrics.incoming_pods[tier, event].inc(queued.size)
    # A member that joins its gang where that is already moves no entity.
    if entry is queued or entry.counted_in is not tier:
        entry.counted_in = tier
        metrics.incoming_entities[tier, event, entry.entity_type].inc()
    if verbose(5):
        log.info(
            "Pod moved to an internal scheduling queue",
            pod=queued.pod.key,
            queue=tier.value,
            trigger=event,
        )


def count_early_pop(metrics: Metrics, queued: QueuedPod) -> None:
    metrics.incoming_pods["active", "PopFromBackoffQ"].inc(queued.size)
    metrics.incoming_entities["active", "PopFromBackoffQ", queued.entity_type].inc()


def count_gate(metrics: Metrics, queued: QueuedPod, change: int) -> None:
    if queued.gate and queued.gate.plugin not in queued.rejectors:
        metrics.unschedulable_pods[queued.gate.plugin, queued.policy.name].inc(change)


def pods_by_queue(entries: Mapping[str, int], gangs: Iterable[QueuedGang]) -> dict[str, int]:
    pods = dict(entries)
    for gang in gangs:
        if gang.tier in pods:
            pods[gang.tier] += gang.size - 1
    return pods


def entities_by_queue(
    entries: Mapping[str, int], gangs: Iterable[QueuedGang]
) -> dict[tuple[str, str], int]:
    in_queue = Counter[str](gang.tier for gang in gangs)
    lone = {(queue, QueuedPod.entity_type): n - in_queue[queue] for queue, n in entries.items()}
    return lone | {(queue, QueuedGang.entity_type): in_queue[queue] for queue in entries}
