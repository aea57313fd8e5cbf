"""Tells a waiting job its place and its queue's numbers, and a victim who took its room.

A waiting job's message stays until it is clearly wrong, and only a few are corrected each second.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from pyscheduler.framework import Clock, Pod
from pyscheduler.plugins.fair_share.amounts import devices_or_all
from pyscheduler.plugins.fair_share.asks import Ask, Standing, branch
from pyscheduler.plugins.fair_share.jobs import Charge, Job
from pyscheduler.plugins.fair_share.naming import job_name
from pyscheduler.plugins.fair_share.run_times import EXPECTED_RUNTIME
from pyscheduler.plugins.fair_share.tree import Queue, Tree
from pyscheduler.plugins.fair_share.wording import figure, ordinal, standing

TOO_YOUNG = "Pods that it could reclaim have not yet run for their minRuntime."
MISSTATED = f"Its {EXPECTED_RUNTIME} is ignored, since it is no duration such as 90m or 2h."
PERIOD = 5.0
_PODS_PER_PERIOD = 100
_CLEARLY = 0.1
_EXACT_AFTER = 300.0


@dataclass
class _Told:
    resource: str
    place: int
    used: float
    share: float
    at: float

    def is_outdated(self, now: float, *figures: float) -> bool:
        margin = 0 if now - self.at >= _EXACT_AFTER else _CLEARLY
        pairs = zip((self.place, self.used, self.share), figures, strict=True)
        return any(abs(new - old) > margin * old for old, new in pairs)


class Messages:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._told = WeakKeyDictionary[Job, _Told]()
        self._allowance = 0

    def for_job(self, queue: Queue, job: Job) -> str:
        told = self._told.get(job)
        if told is None:
            name = main_resource(queue, job.first.size.names)
            figures = queue.line.place_of(job), queue.held()[name], queue.share[name]
            told = self._told[job] = _Told(name, *figures, self._clock.monotonic())
        numbers = standing(queue.name, told.resource, told.used, told.share)
        return f"{ordinal(told.place)} in {numbers}."

    def to_correct(self, tree: Tree) -> Iterator[Job]:
        """Call it once in a `PERIOD`. Their next attempts get new messages."""
        now, outdated = self._clock.monotonic(), list[tuple[float, int, Job]]()
        for queue in tree if self._told else ():
            held = queue.held()
            for place, job in enumerate(queue.line, 1):
                told = self._told.get(job)
                if told and told.is_outdated(
                    now, place, held[told.resource], queue.share[told.resource]
                ):
                    outdated.append((told.at, place, job))
        self._allowance = min(self._allowance, 0) + _PODS_PER_PERIOD
        for _, _, job in sorted(outdated, key=lambda each: each[:2]):
            if self._allowance <= 0:
                return
            self._allowance -= len(job.waiting)
            del self._told[job]
            yield job


def main_resource(queue: Queue, names: Collection[str]) -> str:
    """Of these, the one that says most about the queue."""

    def rank(name: str) -> tuple[bool, ...]:
        is_named = any(name in each.guaranteed or name in each.spec.limit for each in queue.path)
        is_scarce = any(name in each.bottlenecks for each in queue.path)
        return is_scarce, is_named, name != "pods", name == "cpu"

    return max(devices_or_all(names), key=rank, default="cpu")


def preempted(ask: Ask, pod: Pod) -> str:
    return f"Preempted by {_job(pod)} of queue {ask.queue.name}, which has a higher priority"


def reclaimed(ask: Ask, pod: Pod, queue: Queue, victim: Charge) -> str:
    """With the numbers of the two branches that were compared."""
    own, theirs = branch(ask.queue, queue)[-1], (branch(queue, ask.queue) or [queue])[-1]
    name = main_resource(own, ask.contested(own, victim.size.names) or ask.amounts)
    if ask.standing(own, [name]) is Standing.WITHIN_GUARANTEE and name in own.guaranteed:
        owed = f"its guarantee of {figure(name, own.guaranteed[name])}"
    else:
        owed = f"its share of {figure(name, own.share[name])}"
    if theirs.use[name] > theirs.share[name]:
        allowed = f"its share of {figure(name, theirs.share[name])}"
    else:
        allowed = f"its guarantee of {figure(name, theirs.guaranteed[name])}"
    is_guest = own.selector and own.selector != theirs.selector
    return (
        f"Reclaimed for {_job(pod)} of queue {ask.queue.name}: "
        f"{own.name} uses {figure(name, ask.use[own][name])} of {owed} {name}, "
        f"and {theirs.name} uses {figure(name, theirs.use[name])}, more than {allowed}"
        f"{', on a node of that pool' if is_guest else ''}"
    )


def overran(ask: Ask, pod: Pod, victim: Charge) -> str:
    return (
        f"Evicted for {_job(pod)} of queue {ask.queue.name}, which it had overtaken: "
        f"it has run for longer than the {victim.runtime:.0f}s that it stated"
    )


def _job(pod: Pod) -> str:
    return f"job {pod.namespace}/{job_name(pod)}"
