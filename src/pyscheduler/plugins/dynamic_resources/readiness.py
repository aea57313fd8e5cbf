"""Waits until the drivers report that a pod's devices meet their binding conditions."""

import asyncio
from collections.abc import Sequence
from typing import Literal, NamedTuple

from pyscheduler.framework import Handle, Pod, Status
from pyscheduler.plugins.dynamic_resources import conditions
from pyscheduler.plugins.dynamic_resources.claims import Claims, version
from pyscheduler.plugins.dynamic_resources.objects import ResourceClaim


class _Outcome(NamedTuple):
    label: Literal["success", "failure", "timeout", "error"]
    message: str = ""


_READY = _Outcome("success")


class Readiness:
    def __init__(self, handle: Handle, claims: Claims, timeout: float) -> None:
        self._handle = handle
        self._claims = claims
        self._timeout = timeout
        labels = "profile", "driver", "status"
        self._waits = handle.metrics.counter(
            "scheduler_dra_bindingconditions_allocations_total",
            "Attempts that waited for a driver's binding conditions.",
            labels,
        )
        self._durations = handle.metrics.histogram(
            "scheduler_dra_bindingconditions_wait_duration_seconds",
            "Time that PreBind waited for binding conditions.",
            labels,
            [0.1 * 2**power for power in range(14)],
        )

    def why_hopeless(self, claim: ResourceClaim) -> str | None:
        """Such a claim has to give up its devices and try again."""
        if not conditions.awaited_drivers(claim):
            return None
        is_late = not conditions.are_met(claim) and self._seconds_left(claim) <= 0
        return conditions.failure(claim) or (_timed_out(claim) if is_late else None)

    async def wait(
        self, written: Sequence[ResourceClaim], pod: Pod, node_name: str
    ) -> Status | None:
        drivers = {driver for claim in written for driver in conditions.awaited_drivers(claim)}
        if not drivers:
            return None
        note = f"waiting for binding conditions for device on node {node_name}"
        self._handle.record_event(pod, "BindingConditionsPending", note)
        started = self._handle.clock.monotonic()
        outcome = await self._wait_for_all(written)
        if outcome is _READY and self._handle.node(node_name) is None:
            outcome = _Outcome("error", f"node {node_name} got deleted in the meantime")
        for driver in drivers:
            labels = self._handle.profile_name, driver, outcome.label
            self._waits.labels(*labels).inc()
            self._durations.labels(*labels).observe(self._handle.clock.monotonic() - started)
        return None if outcome is _READY else Status.error(outcome.message)

    async def _wait_for_all(self, written: Sequence[ResourceClaim]) -> _Outcome:
        """Together, so that the first failure ends the wait."""
        waits = [asyncio.create_task(self._wait_for(claim)) for claim in written]
        try:
            for wait in asyncio.as_completed(waits):
                if (outcome := await wait) is not _READY:
                    return outcome
            return _READY
        finally:
            for wait in waits:
                wait.cancel()

    async def _wait_for(self, written: ResourceClaim) -> _Outcome:
        try:
            async with asyncio.timeout(self._seconds_left(written)):
                while (outcome := self._outcome(written)) is None:
                    await self._claims.next_change(written.key)
                return outcome
        except TimeoutError:
            return _Outcome("timeout", _timed_out(written))

    def _outcome(self, written: ResourceClaim) -> _Outcome | None:
        shown, allocation = self._claims.shown.get(written.key), written.status.allocation
        if shown is None or shown.metadata.uid != written.metadata.uid:
            return _Outcome("error", f"claim {written.key} got deleted in the meantime")
        latest = max(written, shown, key=version)
        if allocation and not allocation.is_same(latest.status.allocation):
            return _Outcome("error", f"claim {written.key} got deallocated in the meantime")
        if failure := conditions.failure(latest):
            return _Outcome("failure", failure)
        return _READY if conditions.are_met(latest) else None

    def _seconds_left(self, claim: ResourceClaim) -> float:
        """The time runs from the allocation, so neither a retry nor a new leader restarts it."""
        now, allocation = self._handle.clock.now(), claim.status.allocation
        since = (allocation and allocation.allocation_timestamp) or now
        # The clock that stamped it may be ahead of ours.
        return self._timeout - max(now.timestamp() - since.timestamp(), 0)


def _timed_out(claim: ResourceClaim) -> str:
    return f"device binding timeout: claim={claim.name}"
