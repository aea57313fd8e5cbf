"""An extender's bind verb. While a bind may yet land, the pod keeps its reservation."""

import asyncio
from collections.abc import Awaitable, Callable
from enum import Enum, auto

from pyscheduler.engine.extenders import wire
from pyscheduler.engine.extenders.extender import Extender
from pyscheduler.engine.plan.attempt import Attempt, Failure
from pyscheduler.framework import ApiError, Clock
from pyscheduler.framework.backend import ExtenderError, NotLeader

_FIRST_BACKOFF = 0.1
_LONGEST_BACKOFF = 5.0
# For how long a Binding that an extender has posted can still commit: the API server's own limit.
_COMMIT_WINDOW = 60.0
_GAVE_UP_WAITING = (0, 408, 502, 504)


class _Place(Enum):
    HERE = auto()
    NEVER = auto()
    """Gone, being deleted, or on another node."""
    UNBOUND = auto()
    UNKNOWN = auto()


async def bind_through(
    extender: Extender,
    attempt: Attempt,
    plugins: Callable[[Attempt], Awaitable[Failure | None]],
    clock: Clock,
    warn: Callable[[str], None],
) -> Failure | None:
    """An ignorable extender falls back to `plugins`.

    They bind to the same node, so it does not matter whose Binding lands first.
    """
    request = wire.bind_request(attempt.pod, attempt.node_name)
    may_land_until: float | None = None
    pause = _FIRST_BACKOFF
    while True:
        try:
            await extender.call("bind", request, wire.bind_reply)
            return None
        except ExtenderError as raised:
            error = raised
        # After a lost reply the extender may still be at work. After an unclear one it is not,
        # so more of those do not prolong the doubt.
        if _is_lost(error) or (may_land_until is None and _is_unclear(error)):
            may_land_until = clock.monotonic() + extender.spec.http_timeout + _COMMIT_WINDOW

        failure: Failure | None = Failure(extender.describe("bind", error), is_error=True)
        leads = not isinstance(error, NotLeader)
        if extender.spec.ignorable and leads:
            failure = await plugins(attempt)
        if failure is None or (may_land_until is None and not error.sent):
            return failure

        waited_out = may_land_until is not None and leads and clock.monotonic() > may_land_until
        place = await _place_of(attempt)
        if place is _Place.HERE:
            return None
        if place is _Place.NEVER or may_land_until is None:
            return failure
        if place is _Place.UNBOUND and waited_out:
            return failure
        if pause == _FIRST_BACKOFF:
            warn(f"{failure.message}; holding {attempt.node_name} and repeating the bind")
        await asyncio.sleep(pause)
        pause = min(pause * 2, _LONGEST_BACKOFF)


def _is_lost(error: ExtenderError) -> bool:
    return error.sent and error.code in _GAVE_UP_WAITING


def _is_unclear(error: ExtenderError) -> bool:
    return not isinstance(error, wire.Refusal) and (200 <= error.code < 300 or error.code >= 500)


async def _place_of(attempt: Attempt) -> _Place:
    try:
        stored = await attempt.profile.extenders.stored_pods.read(attempt.pod)
    except ApiError:
        return _Place.UNKNOWN
    if stored and stored.node_name == attempt.node_name:
        return _Place.HERE
    if stored is None or stored.node_name or stored.metadata.deletion_timestamp:
        return _Place.NEVER
    return _Place.UNBOUND
