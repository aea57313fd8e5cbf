"""Release: evict what is left of a gang that has lacked members for too long.

Two gangs that have each lost a node hold all the rest for nothing. So one lets go at a time, the
least important first, and the others get their chance at its room.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from pyscheduler.cache import Cache
from pyscheduler.engine.plan.evictor import Eviction, Evictor
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.engine.state.gangs import Gangs
from pyscheduler.framework import Pod
from pyscheduler.queue import QueuedGang


@dataclass
class Release:
    cache: Cache
    gangs: Gangs
    evictor: Evictor
    _leaving: list[str] = field(default_factory=list)

    def one_of(self, broken: Iterable[QueuedGang], profile: Profile) -> None:
        if any(map(self.evictor.is_on_its_way, self._leaving)):
            return
        holding = {entry: pods for entry in broken if (pods := self._remains(entry))}
        if not holding:
            return
        entry = min(holding, key=lambda each: (each.pod.priority, -_began(holding[each])))
        policies = profile.victim_policies.values()
        strict = any(policy.rules.respect_disruption_budgets for policy in policies)
        why = "Its gang has lacked members for too long, and lets go of its room"
        victims = holding[entry]
        self._leaving = [pod.uid for pod in victims]
        plugin = profile.read_gang[0].plugin
        self.evictor.evict(Eviction(entry, victims, plugin, strict, [victims], why=why))

    def _remains(self, entry: QueuedGang) -> list[Pod]:
        members = self.gangs.by_key.get(entry.key)
        uids = (
            members.placed.keys() - members.former - self.evictor.refused.keys() if members else ()
        )
        return list(self.cache.pods(sorted(uids)))


def _began(pods: Iterable[Pod]) -> float:
    births = filter(None, (pod.metadata.creation_timestamp for pod in pods))
    return min((birth.timestamp() for birth in births), default=math.inf)
