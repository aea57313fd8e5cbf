"""The gangs' entries, and what they wait for besides hints. The queue moves them between tiers."""

import math
from collections.abc import Callable, Container, Iterable

from pyscheduler.queue.event import Event
from pyscheduler.queue.queued_pod import QueuedGang, QueuedPod, Tier


class GangEntries:
    def __init__(self) -> None:
        self._by_key: dict[str, dict[str, QueuedGang]] = {}
        """And then by profile."""
        self.ruled_out: dict[QueuedPod, Callable[[Event], bool]] = {}
        """The parked gangs that have `may_fit_after`."""
        self.deferred: dict[QueuedPod, None] = {}
        """Those whose turn has come, in that order, while the planning budget is spent."""
        self.next_retry = math.inf
        """No parked gang has an earlier `retry_at`."""

    def all(self) -> list[QueuedGang]:
        # Copies, since a scrape asks from its own thread.
        return [gang for each in list(self._by_key.values()) for gang in list(each.values())]

    def of(self, key: str) -> Iterable[QueuedGang]:
        """One for each profile that its members name."""
        return self._by_key.get(key, {}).values()

    def entry_for(self, member: QueuedPod, key: str) -> QueuedGang:
        """If it is new, it is empty and in no tier, and has the member's place in the order."""
        by_profile, policy = self._by_key.setdefault(key, {}), member.policy
        gang = by_profile.get(policy.name)
        if gang is None:
            gang = QueuedGang(member.pod, policy, member.timestamp, member.sequence, key=key)
            by_profile[policy.name] = gang
        return gang

    def drop(self, gang: QueuedGang) -> None:
        del self._by_key[gang.key][gang.policy.name]
        if not self._by_key[gang.key]:
            del self._by_key[gang.key]

    def first_deferred(self, passing_over: Container[str]) -> QueuedPod | None:
        return next((it for it in self.deferred if it.pod.namespace not in passing_over), None)

    def take_due(self, now: float) -> list[QueuedGang]:
        """The parked gangs whose `retry_at` has come, which the caller must wake."""
        if now < self.next_retry:
            return []
        parked = [gang for gang in self.all() if gang.tier is Tier.UNSCHEDULABLE]
        self.next_retry = min((it.retry_at for it in parked if it.retry_at > now), default=math.inf)
        return [gang for gang in parked if gang.retry_at <= now]
