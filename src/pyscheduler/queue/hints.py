"""Asks plugins whether an event may help a pod. A hint that fails counts as a yes."""

from asyncio import CancelledError
from collections.abc import Iterable, Mapping
from enum import IntEnum
from time import perf_counter

from pyscheduler.framework import Pod, Sieve
from pyscheduler.queue.event import Event
from pyscheduler.queue.parked import is_concerned
from pyscheduler.queue.queued_pod import Interest, QueuedPod, Trigger
from pyscheduler.telemetry.logs import get_logger
from pyscheduler.telemetry.metrics import Metrics

log = get_logger()

_FAILURES = (Exception, SystemExit, CancelledError)


class Wake(IntEnum):
    NO = 0
    AFTER_BACKOFF = 1
    AT_ONCE = 2


def interests_of(queued: QueuedPod, plugins: Iterable[str]) -> list[Interest]:
    interests = (
        _interest(trigger, queued.pod)
        for plugin in sorted(plugins)
        for trigger in queued.policy.triggers(plugin)
    )
    return [each for each in interests if each.concerns is None or each.concerns]


def gang_interests(gang: QueuedPod, rejectors: Mapping[Pod, Iterable[str]]) -> list[Interest]:
    """`rejectors` has a member of each kind that was refused."""
    interests = (
        _interest(trigger, member)._replace(shape=None, coarse_shape=member, member=member)
        for member, plugins in rejectors.items()
        for plugin in sorted(plugins)
        for trigger in gang.policy.triggers(plugin)
    )
    return [each for each in interests if each.concerns is None or each.concerns]


def _interest(trigger: Trigger, pod: Pod) -> Interest:
    event, sieve = trigger.event, trigger.event.sieve
    try:
        interest = Interest(
            trigger,
            frozenset(event.concerns(pod)) if event.concerns else None,
            sieve.shape(pod) if sieve else None,
            sieve.after.shape(pod) if sieve and sieve.after else None,
        )
        hash(interest)
        return interest
    except _FAILURES:
        log.exception("Queueing hint failed", plugin=trigger.plugin, pod=pod.key)
        return Interest(trigger, None, pod.uid, pod.uid)


def sift(trigger: Trigger, sieve: Sieve | None, pod: Pod, event: Event) -> bool:
    """Whether the event may help the pods of this one's shape."""
    may_help = sieve and (sieve.may_help or trigger.event.hint)
    try:
        return not may_help or may_help(pod, event.old, event.new)
    except _FAILURES:
        log.exception("Queueing hint failed", plugin=trigger.plugin, pod=pod.key)
        return True


def ask(queued: QueuedPod, event: Event, metrics: Metrics) -> Wake:
    wake = Wake.NO
    if not event.applies_to(queued.pod):
        return wake
    for interest in queued.interests:
        pending = interest.trigger.plugin in queued.pending_rejectors
        offer = Wake.AT_ONCE if pending else Wake.AFTER_BACKOFF
        if (
            offer > wake
            and is_concerned(interest, event)
            and _hint(interest.trigger, interest.member or queued.pod, event, metrics)
        ):
            wake = offer
    return wake


def _hint(trigger: Trigger, pod: Pod, event: Event, metrics: Metrics) -> bool:
    if trigger.event.hint is None:
        return True
    started = perf_counter()
    try:
        answer = "Queue" if trigger.event.hint(pod, event.old, event.new) else "QueueSkip"
    except _FAILURES:
        log.exception("Queueing hint failed", plugin=trigger.plugin, pod=pod.key)
        answer = "Error"
    metrics.hint_duration[trigger.plugin, event.label, answer].observe(perf_counter() - started)
    return answer != "QueueSkip"
