"""Tells a gang's members why they wait, without a write for each member after each attempt."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from pyscheduler.engine.actions.fill import shape_of
from pyscheduler.engine.actions.post_filter import run_post_filters
from pyscheduler.engine.actions.setback import Setback
from pyscheduler.engine.plan.attempt import Attempt, Failure
from pyscheduler.engine.plan.outcomes import Outcomes
from pyscheduler.engine.profile.algorithm import Decision, Observer
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.framework import NO_PREEMPTION, Clock, Gang, Pod, Status, Verdicts
from pyscheduler.queue import QueuedGang

# New figures in an old reason are passed on to this many members a second, of all gangs.
_UPDATES_PER_SECOND, _BURST_SECONDS = 20, 10.0
# Events expire, so even the same message is repeated.
_REPEAT_AFTER = 300.0


class _Told(NamedTuple):
    failure: Failure
    at: float


@dataclass
class GangReports:
    outcomes: Outcomes
    observers: Sequence[Observer]
    clock: Clock
    _told: WeakKeyDictionary[QueuedGang, _Told] = field(default_factory=WeakKeyDictionary)
    _paid_until: float = 0.0

    async def tell(self, entry: QueuedGang, profile: Profile, gang: Gang, setback: Setback) -> None:
        verdicts = verdicts_on(profile, gang, setback)
        failure = Failure(
            profile.with_wait_described(verdicts.message(), entry.pod),
            setback.is_error,
            setback.plugins | {hook.plugin for hook in profile.read_gang},
            nomination=None,
            condition_reason=setback.condition_reason,
        )
        self.outcomes.report_gang(profile, entry.pod, gang, setback.outcome)
        members = entry.newcomers
        if self._is_news(entry, failure):
            members, self._told[entry] = entry.members, _Told(failure, self.clock.monotonic())
        if not setback.is_error:
            await _tell_post_filters((each.pod for each in members.values()), profile, verdicts)
        for member in members.values():
            member.attempts += 1
            for observer in self.observers:
                observer(Decision(member.pod, profile.name, None))
            self.outcomes.report(member, Attempt(member.pod, profile), failure)

    def _is_news(self, entry: QueuedGang, failure: Failure) -> bool:
        told, now = self._told.get(entry), self.clock.monotonic()
        if told is None or _gist(told.failure) != _gist(failure):
            return True
        is_due = told.failure != failure or now - told.at >= _REPEAT_AFTER
        if not is_due or self._paid_until > now + _BURST_SECONDS:
            return False
        self._paid_until = max(self._paid_until, now) + entry.size / _UPDATES_PER_SECOND
        return True


def verdicts_on(profile: Profile, gang: Gang, setback: Setback) -> Verdicts:
    """The gang's setback, as a rejection of all nodes."""
    text = setback.message.removesuffix(".")
    status = Status.unresolvable(text if gang.problem else f'gang "{gang.name}" waits: {text}')
    verdicts = Verdicts(profile.cache.nodes)
    verdicts.pre_filter_status = status
    verdicts.reject_nodes(profile.read_gang[0].plugin, verdicts.passed.copy(), status)
    return verdicts


async def _tell_post_filters(members: Iterable[Pod], profile: Profile, verdicts: Verdicts) -> None:
    """They may take note of a member, but not preempt for it."""
    if profile.has_only_built_in_post_filters:  # to which one replica is as good as all
        members = {shape_of(pod, profile): pod for pod in members}.values()
    for pod in members:
        attempt = Attempt(pod, profile)
        attempt.state[NO_PREEMPTION] = True
        await run_post_filters(attempt, verdicts)


def _gist(failure: Failure) -> Failure:
    words = "".join(each for each in failure.message if not each.isdigit())
    return replace(failure, message=words)
